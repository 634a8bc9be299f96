package key

import (
	"fmt"
	"strings"
)

// Reads is the same for two keys that read the same values, however they are spelled. It is stored, so it must not change.
func (s *Spec) Reads() string {
	usual := Spec{Parts: s.respelled(func(_, _ int, a Attribute) string { return a.usualText() })}
	return fmt.Sprintf("%s /%d /%d", usual.String(), s.V4, s.V6)
}

// HashAs has the key hashed as another is that reads the same values, given by its [Spec.String].
func (s *Spec) HashAs(spelling string) {
	parts := strings.Split(spelling, " ")
	if spelling == s.String() || len(parts) != len(s.Parts) {
		return
	}
	s.Parts = s.respelled(func(part, alternative int, a Attribute) string {
		if texts := strings.Split(parts[part], "|"); alternative < len(texts) {
			return texts[alternative]
		}
		return a.text
	})
}

func (s *Spec) respelled(text func(part, alternative int, a Attribute) string) [][]Attribute {
	parts := make([][]Attribute, len(s.Parts))
	for i, alternatives := range s.Parts {
		for j, a := range alternatives {
			a.text = text(i, j, a)
			parts[i] = append(parts[i], a)
		}
	}
	return parts
}

// usualText spells a placeholder as the attribute that it is read as, if there is one.
func (a *Attribute) usualText() string {
	if !strings.HasPrefix(a.text, "{") {
		return a.text
	}
	for text, kind := range plainAttributes {
		if kind == a.Kind {
			return text
		}
	}
	for prefix, kind := range namedAttributes {
		if kind == a.Kind {
			return prefix + ":" + a.Name
		}
	}
	return a.text
}
