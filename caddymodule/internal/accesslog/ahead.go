package accesslog

import "errors"

// The lines of a log are parsed ahead of their use, a chunk on each goroutine. Nothing can be
// judged until the queue that sorts them is full, so without that all cores but one would wait.

const (
	// A chunk has about this many bytes, or fewer if the chunks of all logs would pass allChunkBytes.
	chunkBytes, allChunkBytes = 128 << 10, 4 << 20
	// lineOverhead keeps a chunk of very short lines small.
	lineOverhead = 128
	chunksAhead  = 3
)

// parsedLine is a request whose time may be yet to read, or why a line is none.
type parsedLine struct {
	text   string
	number uint64
	record *Record
	times  times
	err    error
}

type chunk struct {
	lines []parsedLine
	// parsed is closed when the lines may be read.
	parsed chan struct{}
}

// readAhead sends a log's chunks in their order. It returns io.EOF, or the error that ended the log.
func readAhead(lines *lineReader, p parser, bytes int, chunks chan<- chunk) (end error) {
	for usual := 0; end == nil; {
		c := chunk{make([]parsedLine, 0, usual+usual/8), make(chan struct{})}
		for size := 0; size < bytes; {
			text, err := lines.next()
			if err != nil && !errors.Is(err, errLineTooLong) {
				end = err
				break
			}
			c.lines, size = append(c.lines, parsedLine{text: text, number: lines.number, err: err}), size+len(text)+lineOverhead
		}
		usual = len(c.lines)
		go c.parse(p)
		chunks <- c
	}
	return end
}

func (c chunk) parse(p parser) {
	defer close(c.parsed)
	for i := range c.lines {
		if line := &c.lines[i]; line.err == nil {
			line.record, line.err = p.parse(line.text, &line.times)
		}
	}
}

// start begins to read the log, which must then be read to its end.
func (s *source) start(p parser, logs int) {
	s.chunks = make(chan chunk, chunksAhead)
	go func() {
		defer close(s.chunks)
		s.end = readAhead(s.lines, p, max(min(chunkBytes, allChunkBytes/logs), 1), s.chunks)
	}()
}

// nextLine returns nil at the log's end.
func (s *source) nextLine() *parsedLine {
	for len(s.pending) == 0 {
		c, ok := <-s.chunks
		if !ok {
			s.pending = nil
			return nil
		}
		<-c.parsed
		s.pending = c.lines
	}
	line := &s.pending[0]
	s.pending = s.pending[1:]
	return line
}
