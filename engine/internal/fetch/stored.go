package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"time"

	"github.com/caddyguard/caddy-guard/internal/version"
)

// A request has these values in the storage, under guard/sources/<ID>/:
//
//	copy         one line of JSON, a storedCopy, and then the answer's bytes
//	state.json   a storedState, which is small and is written at each attempt
//	unused.json  an unusedMark, while some config does not name the request
//
// A value of another version, or a copy that fails its checksum, counts as absent.
const (
	sourcesFolder = "guard/sources"
	storedVersion = version.Fetched
	// lockPatience is how long another node may take over a download.
	lockPatience = 2 * time.Minute
	clockSkew    = 5 * time.Minute
)

type storedCopy struct {
	Version int    `json:"version"`
	Source  string `json:"source"`
	Copy
}

type storedState struct {
	Version int `json:"version"`
	State
}

func checksum(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

func (j *Job) key(name string) string { return path.Join(sourcesFolder, j.ID(), name) }

func (j *Job) load(ctx context.Context, name string) []byte {
	if j.Storage == nil {
		return nil
	}
	value, err := j.Storage.Document(j.key(name)).Load(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.storageErr = err
	}
	return value
}

// store outlasts a reload, so that a finished download is not lost to one.
func (j *Job) store(ctx context.Context, name string, value []byte) (ok bool) {
	if j.Storage == nil {
		return false
	}
	err := j.Storage.Document(j.key(name)).Store(context.WithoutCancel(ctx), value)
	if err != nil {
		j.storageErr = err
	}
	return err == nil
}

func (j *Job) loadCopy(ctx context.Context) (c Copy, body []byte, ok bool) {
	var stored storedCopy
	head, body, _ := bytes.Cut(j.load(ctx, "copy"), []byte("\n"))
	if json.Unmarshal(head, &stored) != nil || stored.Version != storedVersion || stored.Sum != checksum(body) {
		return Copy{}, nil, false
	}
	return stored.Copy, body, true
}

func (j *Job) storeCopy(ctx context.Context, c Copy, body []byte) (ok bool) {
	head, _ := json.Marshal(storedCopy{storedVersion, j.Name, c}) // its fields always encode
	return j.store(ctx, "copy", bytes.Join([][]byte{head, body}, []byte("\n")))
}

// loadState ignores the state of a node whose clock is ahead, which would put off every fetch.
func (j *Job) loadState(ctx context.Context, now time.Time) State {
	var stored storedState
	if !j.sharesState() || json.Unmarshal(j.load(ctx, "state.json"), &stored) != nil ||
		stored.Version != storedVersion || stored.Tried.After(now.Add(clockSkew)) {
		return State{}
	}
	return stored.State
}

func (j *Job) storeState(ctx context.Context, s State) {
	if j.sharesState() {
		value, _ := json.Marshal(storedState{storedVersion, s}) // its fields always encode
		j.store(ctx, "state.json", value)
	}
}

// sharesState is false for a DNS name, which costs nothing to ask for and may
// have another answer on each node.
func (j *Job) sharesState() bool { return j.Storage != nil && j.host == "" }

var errLocked = errors.New("another node is still downloading it")

// lock keeps other nodes from downloading at the same time. A storage that
// cannot lock does not stop the download.
func (j *Job) lock(ctx context.Context, patience time.Duration) (unlock func(), err error) {
	if !j.sharesState() {
		return func() {}, nil
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if unlock, err = j.Storage.Lock(waiting, "guard_source_"+j.ID()); err == nil {
		return unlock, nil
	} else if j.isBrief() && waiting.Err() != nil && ctx.Err() == nil {
		return nil, errLocked
	}
	return func() {}, ctx.Err()
}
