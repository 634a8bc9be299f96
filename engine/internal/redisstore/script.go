package redisstore

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"regexp"
	"strings"
	"sync"
)

//go:embed lua
var luaFiles embed.FS

// luaScript is a script's source, and what the server calls it once it has seen it.
type luaScript struct{ source, name string }

// script judges all limits. It is one script for every kind of request, since a server
// that knew only some of several would run a node's requests out of order.
var script = sync.OnceValue(func() luaScript {
	include := regexp.MustCompile(`(?m)^ *--include \S+$`)
	source := inlineConstants(include.ReplaceAllStringFunc(readLua("script.lua"), func(line string) string {
		return readLua(strings.Fields(line)[1])
	}))
	sum := sha1.Sum([]byte(source))
	return luaScript{source, hex.EncodeToString(sum[:])}
})

func readLua(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name)
	if err != nil {
		panic(err)
	}
	return string(source)
}

// inlineConstants puts the value of each local that is named in capitals, and is a string or
// arithmetic on numbers, in place of its name. Lua 5.1 has no constants: it would allocate
// each such local in every run.
func inlineConstants(source string) string {
	const literal = `(?:'[^',]*'|[\d e*^]+)`
	declaration := regexp.MustCompile(`(?m)^local ([A-Z_, ]+) = (` + literal + `(?:, ` + literal + `)*)$`)
	constants := map[string]string{}
	for _, found := range declaration.FindAllStringSubmatch(source, -1) {
		values := strings.Split(found[2], ", ")
		for i, name := range strings.Split(found[1], ", ") {
			if constants[name] != "" {
				panic("two constants of the script are named " + name)
			}
			constants[name] = "(" + values[i] + ")"
		}
	}
	// Comments and strings are matched so that the words in them are not.
	token := regexp.MustCompile(`--.*|'[^']*'|\b[A-Z_]+\b`)
	return token.ReplaceAllStringFunc(declaration.ReplaceAllString(source, ""), func(text string) string {
		if value, found := constants[text]; found {
			return value
		}
		return text
	})
}
