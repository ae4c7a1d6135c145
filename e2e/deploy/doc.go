// Package deploy tests the files in deploy/ against running brokers.
//
// The tests behind the build tag external need Debian's nginx, libnginx-mod-stream and haproxy,
// and promtool. They must run as root, since the proxies change to their own users.
package deploy
