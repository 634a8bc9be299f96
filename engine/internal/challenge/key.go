package challenge

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"net/netip"
	"sync"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// Key signs puzzles, checks passes and seals forms. It is safe for concurrent use.
type Key struct {
	signers sync.Pool
	earners cipher.Block
	forms   cipher.AEAD
}

// signer has its own buffer, because whatever is given to a [hash.Hash] escapes.
type signer struct {
	mac    hash.Hash
	buffer [statementBytes + sha256.Size]byte
}

// NewKey derives a key from a secret, which may have other uses too.
func NewKey(secret string) *Key {
	derive := func(use string) []byte {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte("caddy-guard " + use))
		return mac.Sum(nil)
	}
	signing := derive("challenge")
	k := &Key{signers: sync.Pool{New: func() any { return &signer{mac: hmac.New(sha256.New, signing)} }}}
	// These fail only for a key of another length, or another cipher.
	k.earners, _ = aes.NewCipher(derive("earners"))
	forms, _ := aes.NewCipher(derive("forms"))
	k.forms, _ = cipher.NewGCMWithRandomNonce(forms)
	return k
}

func (k *Key) sign(statement []byte, client binding) [sha256.Size]byte {
	s := k.signers.Get().(*signer)
	defer k.signers.Put(s)
	s.mac.Reset()
	s.mac.Write(append(append(s.buffer[:0], statement...), client[:]...))
	return [sha256.Size]byte(s.mac.Sum(s.buffer[:0]))
}

func (k *Key) signed(statement, signature []byte, client binding) bool {
	want := k.sign(statement, client)
	return hmac.Equal(want[:len(signature)], signature)
}

const earnerMask = 1<<40 - 1

// earner stands for an address, or an IPv6 /64, in a cookie that must not give it away.
func (k *Key) earner(address netip.Addr) uint64 {
	s := k.signers.Get().(*signer)
	defer k.signers.Put(s)
	network := key.UsualPrefixes.OfAddress(address)
	block := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(s.buffer[:0], network.Hi), network.Lo)
	k.earners.Encrypt(block, block)
	return binary.BigEndian.Uint64(block) & earnerMask
}

// binding is a digest of what a pass is bound to.
type binding [sha256.Size]byte

// digest writes each field's length first, so that no text can move between fields.
func digest(prefix []byte, fields ...string) binding {
	material := append(make([]byte, 0, 320), prefix...)
	for _, field := range fields {
		material = append(binary.AppendUvarint(material, uint64(len(field))), field...)
	}
	return sha256.Sum256(material)
}

func (c *Client) bind() binding { return digest(nil, c.Scope, c.UserAgent) }

// bindOld is for a pass of version 1, which holds on one host, and within a /24 or a /48.
func (c *Client) bindOld() binding {
	network, _ := c.Address.Prefix(key.Prefixes{V4: 24, V6: 48}.For(c.Address)) // a client without an address gets the zero prefix
	address := network.Addr().As16()
	return digest(append([]byte{byte(network.Bits())}, address[:]...), c.Host, c.UserAgent)
}
