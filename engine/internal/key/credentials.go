package key

import (
	"encoding/base64"
	"net/http"
	"strings"
)

// usualSchemes are those that clients do not spell with one capital to a word.
var usualSchemes = []string{
	"NTLM", "DPoP", "OAuth", "HOBA", "GNAP", "MAC", "JWT", "SSWS", "ApiKey", "PrivateToken", "SharedKey", "SharedAccessSignature",
	"AWS", "AWS4-HMAC-SHA256", "HMAC", "HMAC-SHA256", "SCRAM-SHA-1", "SCRAM-SHA-256", "Client-ID", "DeepL-Auth-Key", "vapid",
}

const blanks = " \t"

// foldCredentials gives an Authorization header its usual spelling. By RFC 9110 the
// scheme has no case, and any number of spaces may follow it.
func foldCredentials(value string) string {
	value = strings.Trim(value, blanks)
	end := strings.IndexAny(value, blanks)
	if end < 0 {
		return value // a bare token
	}
	scheme, secret := usualScheme(value[:end]), strings.TrimLeft(value[end:], blanks)
	if scheme == "Bearer" || scheme == "Basic" {
		// These take one word, and many servers ignore what follows it.
		secret, _, _ = strings.Cut(secret, " ")
		secret, _, _ = strings.Cut(secret, "\t")
	}
	if scheme == "Basic" {
		secret = foldBase64(secret)
	}
	if scheme == value[:end] && value[end] == ' ' && secret == value[end+1:] {
		return value
	}
	return scheme + " " + secret
}

func usualScheme(scheme string) string {
	for _, usual := range usualSchemes {
		if len(scheme) == len(usual) && strings.EqualFold(scheme, usual) {
			return usual
		}
	}
	return http.CanonicalHeaderKey(scheme)
}

// foldBase64 reads base64 as lenient decoders do: with any padding, in either alphabet,
// with any unused bits, and past any other character.
func foldBase64(text string) string {
	var digitSpace, decodedSpace, encodedSpace [256]byte
	unpadded, _, _ := strings.Cut(text, "=")
	digits := digitSpace[:0]
	for _, c := range []byte(unpadded) {
		switch {
		case c == '-':
			digits = append(digits, '+')
		case c == '_':
			digits = append(digits, '/')
		case c == '+', c == '/', isAlphanumeric(c):
			digits = append(digits, c)
		}
	}
	if len(digits)%4 == 1 { // one digit is less than a byte
		digits = digits[:len(digits)-1]
	}
	decoded, _ := base64.RawStdEncoding.AppendDecode(decodedSpace[:0], digits) // only whole bytes of valid digits are left
	if encoded := base64.StdEncoding.AppendEncode(encodedSpace[:0], decoded); string(encoded) != text {
		return string(encoded)
	}
	return text
}
