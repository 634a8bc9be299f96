package bans

// Inherit gives a policy the bans and the offences of another, which it continues under a
// new name. The other keeps them too, since the config that asks may yet fail to load.
func (t *Table) Inherit(now int64, heir, from string) {
	wall := t.Wall(now)
	for b := range pick(t.Walk(nil), func(e *Entry) bool { return e.Policy == from }) {
		b.Policy = heir
		s := t.shard(b.Key.Fingerprint())
		s.Lock()
		if earlier, at := s.find(&b); at == nil || earlier.changed < b.changed {
			t.change(s, at, &b, &earlier, wall)
		}
		s.Unlock()
	}
}
