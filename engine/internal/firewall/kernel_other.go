//go:build !linux

package firewall

import "errors"

var errNotLinux = errors.New("it needs Linux: remove it here, and use `drop_banned` in the listener wrapper instead")

// Check fails, since there is no nftables here.
func Check(bool) error { return errNotLinux }

// Inherited knows no socket here.
func Inherited(int) (Socket, bool) { return Socket{}, false }

// kernel is never used, since no config gets past [Check].
type kernel struct{}

func (kernel) name() string                       { return "" }
func (kernel) create() error                      { return errNotLinux }
func (kernel) guard([]Socket) error               { return errNotLinux }
func (kernel) write(layer, []element, bool) error { return errNotLinux }
func (kernel) renew() error                       { return errNotLinux }
func (kernel) hasItsRules() bool                  { return false }
func (kernel) delete()                            {}
func (kernel) release()                           {}
