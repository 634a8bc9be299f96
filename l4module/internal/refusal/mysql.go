package refusal

import (
	"encoding/binary"
	"io"
	"strings"
)

const (
	mysqlErrorPacket        = 0xff
	mysqlHostNotPrivileged  = 1130
	mysqlTooManyConnections = 1040
)

// refuseMySQL sends an error in place of the server's greeting, as a MySQL
// server does. No capabilities are agreed yet, so it has no SQL state.
func refuseMySQL(_ io.Reader, out io.Writer, notice Notice) error {
	code := uint16(mysqlHostNotPrivileged)
	if notice.OverLimit {
		code = mysqlTooManyConnections
	}
	message := notice.line()
	if strings.HasPrefix(message, "#") {
		message = " " + message // or clients take five characters for an SQL state
	}
	// Three bytes of length; the fourth is the sequence number, zero.
	packet := binary.LittleEndian.AppendUint32(nil, uint32(3+len(message)))
	packet = binary.LittleEndian.AppendUint16(append(packet, mysqlErrorPacket), code)
	_, err := out.Write(append(packet, message...))
	return err
}
