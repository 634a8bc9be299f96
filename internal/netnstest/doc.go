// Package netnstest runs a test in a network namespace of its own, on Linux, so that it
// can change a firewall and reaches no other host.
package netnstest
