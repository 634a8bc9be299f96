package version

// The version of each stored format. The code that reads and writes a format
// takes its number from here, and says when it must change.
const (
	Overrides       = 1
	RedisKeys       = 1
	Bans            = 2
	Fetched         = 1
	ChallengeSecret = 1
	ChallengePass   = 2
	ChallengeTrace  = 1
	ChallengeForm   = 1
	Counts          = 2
	Limiters        = 1
	Parts           = 1
	Usage           = 1
)

// Format is one kind of data that outlives the process.
type Format struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	// Place says where it is kept, in words for an operator.
	Place string `json:"place"`
}

// Formats lists every stored format.
func Formats() []Format {
	return []Format{
		{"overrides", Overrides, "guard/overrides.json in Caddy's storage, and Redis"},
		{"redis_keys", RedisKeys, "the names and values of keys in Redis"},
		{"bans", Bans, "guard/bans/ in Caddy's storage, and Redis"},
		{"fetched_copy", Fetched, "guard/sources/*/copy in Caddy's storage"},
		{"fetched_state", Fetched, "guard/sources/*/state.json and unused.json in Caddy's storage"},
		{"challenge_secret", ChallengeSecret, "guard/challenge.json in Caddy's storage"},
		{"challenge_pass", ChallengePass, "a cookie in the visitor's browser"},
		{"challenge_trace", ChallengeTrace, "a cookie or a challenge page, until the browser has repeated its request"},
		{"challenge_form", ChallengeForm, "a challenge page, for two hours at most"},
		{"counts", Counts, "guard/counts/ in Caddy's storage"},
		{"usage", Usage, "guard/usage/ in Caddy's storage, and Redis"},
		{"limiters", Limiters, "guard/limiters.json in Caddy's storage"},
		{"parts", Parts, "a large value in a storage other than the file system"},
	}
}
