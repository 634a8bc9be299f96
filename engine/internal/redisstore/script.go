package redisstore

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
)

var (
	//go:embed lua/arith.lua
	arithLua string
	//go:embed lua/window.lua
	windowLua string
	//go:embed lua/paced.lua
	pacedLua string
	//go:embed lua/fixed.lua
	fixedLua string
	//go:embed lua/token.lua
	tokenLua string
	//go:embed lua/log.lua
	logLua string
	//go:embed lua/windows.lua
	windowsLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/slots.lua
	slotsLua string
	//go:embed lua/group.lua
	groupLua string
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/copies.lua
	copiesLua string
	//go:embed lua/operations.lua
	operationsLua string
	//go:embed lua/serve.lua
	serveLua string

	// script is all that the server ever runs. Each part uses those before it.
	script = arithLua + windowLua + pacedLua + tokenLua + logLua + windowsLua + fixedLua + bucketLua + slotsLua + groupLua + lineLua + copiesLua + operationsLua + serveLua

	// scriptName is what the server calls the script once it has seen it.
	scriptName = func() string {
		sum := sha1.Sum([]byte(script))
		return hex.EncodeToString(sum[:])
	}()
)
