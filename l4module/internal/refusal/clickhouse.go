package refusal

import (
	"encoding/binary"
	"io"
)

const (
	clickHouseClientHello         = 0
	clickHouseServerException     = 2
	clickHouseIPAddressNotAllowed = 195
)

// refuseClickHouse answers the native protocol's Hello with an exception. The
// Hello carries the password, so only its packet type is looked at.
func refuseClickHouse(in io.Reader, out io.Writer, notice Notice) error {
	var packetType [1]byte
	if _, err := io.ReadFull(in, packetType[:]); err != nil {
		return err
	}
	if packetType[0] != clickHouseClientHello {
		return errOtherProtocol
	}
	const name, stackTrace, noNestedException = "DB::Exception", "", 0
	packet := binary.LittleEndian.AppendUint32([]byte{clickHouseServerException}, clickHouseIPAddressNotAllowed)
	for _, field := range [...]string{name, notice.line(), stackTrace} {
		packet = append(binary.AppendUvarint(packet, uint64(len(field))), field...)
	}
	_, err := out.Write(append(packet, noNestedException))
	return err
}
