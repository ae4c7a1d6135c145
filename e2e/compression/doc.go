// Package compression tests permessage-deflate against clients that share no code with the broker.
//
// The tests behind the build tag external need Chromium, Debian's python3-websockets, and `npm ci` in this directory.
package compression
