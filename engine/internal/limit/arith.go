package limit

import (
	"math"
	"math/bits"
	"time"
)

// Inside the package every time and duration is in whole microseconds, and
// every result is below 2^53, so that a store whose only numbers are doubles
// can give the same answers.

// never is a time before every event.
const never = math.MinInt64

// micros rounds nanoseconds down to microseconds.
func micros(nanos int64) int64 {
	if nanos < 0 {
		nanos -= 999
	}
	return nanos / 1000
}

func duration(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }

// mulDiv returns a*b/d rounded down, and the remainder. No argument is
// negative, and the quotient must fit.
func mulDiv(a, b, d int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	q, r := bits.Div64(hi, lo, uint64(d))
	return int64(q), int64(r)
}

func mulDivDown(a, b, d int64) int64 {
	q, _ := mulDiv(a, b, d)
	return q
}

func mulDivUp(a, b, d int64) int64 {
	q, r := mulDiv(a, b, d)
	if r != 0 {
		q++
	}
	return q
}

// productAtLeast reports whether a*b >= c*d. No argument is negative.
func productAtLeast(a, b, c, d int64) bool {
	leftHi, leftLo := bits.Mul64(uint64(a), uint64(b))
	rightHi, rightLo := bits.Mul64(uint64(c), uint64(d))
	_, borrow := bits.Sub64(leftLo, rightLo, 0)
	_, borrow = bits.Sub64(leftHi, rightHi, borrow)
	return borrow == 0
}
