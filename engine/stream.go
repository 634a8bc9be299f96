package engine

// Attributes lists what the policy reads from an event, so that a stream
// transport can read ahead for those that are not there when it connects.
func (p *Policy) Attributes() []Attribute {
	if p.limiter == nil {
		return nil
	}
	return p.limiter.attributes()
}
