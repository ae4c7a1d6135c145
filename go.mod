module github.com/wsbroker/wsbroker

go 1.26.0

require (
	github.com/coder/websocket v1.8.16 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/term v0.49.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)
