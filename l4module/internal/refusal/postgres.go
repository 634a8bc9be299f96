package refusal

import (
	"encoding/binary"
	"io"
)

// A PostgreSQL client opens with a length and one of these codes, or with its
// protocol version.
const (
	postgresSSLRequest = 1234<<16 | 5679
	postgresGSSRequest = 1234<<16 | 5680

	postgresMajorVersion    = 3
	postgresHeaderBytes     = 8
	postgresMaxStartupBytes = 10_000
)

// refusePostgres declines encryption, which a client may ask for once in each
// kind, and answers the startup message with a FATAL error. Clients do not show
// an error that comes in answer to an encryption request.
func refusePostgres(in io.Reader, out io.Writer, notice Notice) error {
	for declined := 0; ; declined++ {
		var header [postgresHeaderBytes]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return err
		}
		length, code := binary.BigEndian.Uint32(header[:4]), binary.BigEndian.Uint32(header[4:])
		switch {
		case (code == postgresSSLRequest || code == postgresGSSRequest) && length == postgresHeaderBytes && declined < 2:
			if _, err := out.Write([]byte{'N'}); err != nil {
				return err
			}
		case code>>16 == postgresMajorVersion && length >= postgresHeaderBytes && length <= postgresMaxStartupBytes:
			if _, err := io.CopyN(io.Discard, in, int64(length-postgresHeaderBytes)); err != nil {
				return err
			}
			_, err := out.Write(postgresError(notice))
			return err
		default:
			return errOtherProtocol // a cancel request too: it expects no answer
		}
	}
}

func postgresError(notice Notice) []byte {
	state := "28000" // invalid_authorization_specification
	if notice.OverLimit {
		state = "53300" // too_many_connections
	}
	fields := "SFATAL\x00VFATAL\x00C" + state + "\x00M" + notice.line() + "\x00\x00"
	packet := binary.BigEndian.AppendUint32([]byte{'E'}, uint32(4+len(fields)))
	return append(packet, fields...)
}
