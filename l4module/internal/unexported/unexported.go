// Package unexported reaches the few unexported fields of Caddy and caddy-l4
// that have no method. A field that has gone or changed its type is reported
// as absent, never misread; tests fail on it when a dependency is upgraded.
package unexported

import "reflect"

// Value returns a field of the struct that owner points to, or the zero Value.
func Value[O any](owner O, name string) reflect.Value {
	fields := reflect.Indirect(reflect.ValueOf(owner))
	if fields.Kind() != reflect.Struct || !fields.CanAddr() {
		return reflect.Value{}
	}
	field := fields.FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// Field is [Value] for a field of type T. It returns nil if there is none.
func Field[T, O any](owner O, name string) *T {
	value := Value(owner, name)
	if !value.IsValid() {
		return nil
	}
	field, _ := reflect.TypeAssert[*T](value.Addr())
	return field
}
