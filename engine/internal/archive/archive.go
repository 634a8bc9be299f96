// Package archive takes data files out of gzip, bzip2, zip and tar, which it
// recognises by their content. Nothing is written to disk.
package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/caddyguard/caddy-guard/engine/internal/bounded"
)

const (
	// maxLayers allows for a compressed file in a compressed tar, sent compressed.
	maxLayers  = 4
	maxMembers = 10_000
)

var (
	// paperwork is what publishers and desktops pack beside the data.
	paperwork = regexp.MustCompile(`(?i)(^|/)(__MACOSX/.*|\.[^/]*|(readme|licen[cs]e|copyright|copyrights|copying|notice|(md5|sha\d+)sums?)([._-][^/]*)?|[^/]*\.(md|pdf|md5|sha\d+|asc|sig))$`)

	errWorkbook = errors.New("the file is a spreadsheet workbook; export it as CSV")
)

// Member is one unpacked file.
type Member struct {
	Name string // "" unless it came from a zip or a tar
	Data []byte
}

// Names lists members for a message.
func Names(members []Member) string {
	const most = 12
	var names []string
	for _, m := range members[:min(len(members), most)] {
		names = append(names, fmt.Sprintf("%.80q", m.Name))
	}
	if len(members) > most {
		names = append(names, fmt.Sprintf("and %d more", len(members)-most))
	}
	return strings.Join(names, ", ")
}

// Unpack returns the data files in data, or data itself if it is no archive.
// It returns at least one. Together they have at most maxBytes.
func Unpack(data []byte, maxBytes int64) ([]Member, error) {
	u := unpacker{left: maxBytes}
	switch err := u.add(Member{Data: data}, 0); {
	case errors.Is(err, bounded.ErrTooLarge):
		return nil, fmt.Errorf("unpacked, the archive is over the limit of %s for this kind of file; use a smaller one", humanize.IBytes(uint64(maxBytes)))
	case errors.Is(err, errWorkbook):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("the archive is damaged or cut short (%w); download it again", err)
	case len(u.members) == 0:
		return nil, errors.New("the archive holds no data file; download it again")
	}
	return u.members, nil
}

// One is [Unpack] for a single file. Among several it takes the one whose name
// ends in suffix.
func One(data []byte, maxBytes int64, suffix string) ([]byte, error) {
	members, err := Unpack(data, maxBytes)
	if err != nil {
		return nil, err
	}
	if len(members) == 1 {
		return members[0].Data, nil
	}
	fitting := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !strings.EqualFold(path.Ext(m.Name), suffix) })
	if len(fitting) != 1 {
		return nil, fmt.Errorf("the archive must hold one %s file, and holds %s; unpack it and name the file to use", suffix, Names(members))
	}
	return fitting[0].Data, nil
}

type unpacker struct {
	members []Member
	seen    int
	left    int64
}

func (u *unpacker) add(m Member, layers int) error {
	if u.seen++; u.seen > maxMembers {
		return fmt.Errorf("it has more than %d files", maxMembers)
	}
	at := func(offset int, magic string) bool {
		return bytes.HasPrefix(m.Data[min(offset, len(m.Data)):], []byte(magic))
	}
	var open func() (io.ReadCloser, error)
	switch {
	case layers > maxLayers:
		return errors.New("it is packed too many times over")
	case at(0, "PK\x03\x04"), at(0, "PK\x05\x06"):
		return u.addZip(m.Data, layers)
	case at(257, "ustar\x00"), at(257, "ustar  \x00"):
		return u.addTar(m.Data, layers)
	case at(0, "\x1f\x8b\x08"):
		open = func() (io.ReadCloser, error) { return gzip.NewReader(bytes.NewReader(m.Data)) }
	case at(0, "BZh") && (at(4, "1AY&SY") || at(4, "\x17rE8P\x90")):
		open = func() (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(bytes.NewReader(m.Data))), nil }
	default:
		u.members = append(u.members, m)
		return nil
	}
	content, err := u.read(open, bounded.UsualRoom)
	if err != nil {
		return err
	}
	return u.add(Member{strings.TrimSuffix(strings.TrimSuffix(m.Name, ".gz"), ".bz2"), content}, layers+1)
}

// read charges every layer to one budget, so that nesting cannot multiply it. A
// stream that is longer than room is measured first, and unpacked again if it fits.
func (u *unpacker) read(open func() (io.ReadCloser, error), room int64) ([]byte, error) {
	stream, err := open()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	data, size, err := bounded.Read(stream, room, u.left)
	if err == nil && size > room {
		return u.read(open, size)
	}
	u.left -= size
	return data, err
}

func (u *unpacker) addZip(data []byte, layers int) error {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	if slices.ContainsFunc(archive.File, func(f *zip.File) bool { return f.Name == "[Content_Types].xml" || f.Name == "mimetype" }) {
		return errWorkbook
	}
	files := slices.DeleteFunc(archive.File, func(f *zip.File) bool { return !f.Mode().IsRegular() || paperwork.MatchString(path.Clean(f.Name)) })
	// The reader holds each file to its stated size, so their sum is known before any is unpacked.
	left := uint64(u.left)
	for _, f := range files {
		if f.UncompressedSize64 > left {
			return bounded.ErrTooLarge
		}
		left -= f.UncompressedSize64
	}
	for _, f := range files {
		content, err := u.read(f.Open, int64(f.UncompressedSize64))
		if err == nil {
			err = u.add(Member{path.Clean(f.Name), content}, layers+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addTar takes members as parts of data, which spares a copy of a large database.
func (u *unpacker) addTar(data []byte, layers int) error {
	rest := bytes.NewReader(data)
	archive := tar.NewReader(rest)
	for end := int64(0); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && int64(len(data))-end < 512:
			// The reader takes a tar that is cut between two files as whole.
			return io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return err
		}
		start, name := rest.Size()-int64(rest.Len()), path.Clean(header.Name)
		if end = start; header.Typeflag != tar.TypeReg {
			continue
		}
		if header.Size > int64(rest.Len()) {
			return io.ErrUnexpectedEOF
		}
		if end += header.Size; !paperwork.MatchString(name) {
			if err := u.add(Member{name, data[start:end:end]}, layers+1); err != nil {
				return err
			}
		}
	}
}
