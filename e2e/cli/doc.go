// Package cli tests the real command: its subcommands, signals and data directory.
package cli
