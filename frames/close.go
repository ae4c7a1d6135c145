package frames

import (
	"encoding/binary"
	"unicode/utf8"
)

// A Close is why a socket ends. Its Reason is also the metric label.
type Close struct {
	Code   uint16
	Reason string
}

// Every way that the broker ends a socket.
var (
	CloseIdle         = Close{1001, "idle_timeout"}
	CloseMaxAge       = Close{1001, "max_age"}
	CloseProtocol     = Close{1002, "protocol_error"}
	CloseBinary       = Close{1003, "binary_message"}
	CloseBadUTF8      = Close{1007, "invalid_utf8"}
	CloseFlood        = Close{1008, "rate_limit_exceeded"}
	CloseSlow         = Close{1008, "slow_consumer"}
	CloseRevoked      = Close{1008, "revoked"}
	CloseSlotTaken    = Close{1008, "ws_conn_limit_exceeded"}
	CloseTakenOver    = Close{1008, "session_taken_over"}
	CloseSessionEnded = Close{1008, "session_ended"}
	CloseTooBig       = Close{1009, "message_too_big"}
	CloseDraining     = Close{1012, "draining"}
	// CloseLost is never sent: the connection broke.
	CloseLost = Close{1006, "connection_lost"}
)

const (
	reasonClient = "client_closed"
	codeNone     = 1005
)

func (c Close) Error() string { return c.Reason }

// Frame encodes the close frame.
func (c Close) Frame() []byte {
	if c.Code == codeNone {
		return encode(opClose, nil)
	}
	payload := binary.BigEndian.AppendUint16(nil, c.Code)
	if c.Reason != reasonClient {
		payload = append(payload, c.Reason...)
	}
	return encode(opClose, payload)
}

// answerClose echoes the code of a client's close frame, if it is one that may be sent.
func answerClose(payload []byte) Close {
	switch {
	case len(payload) == 0:
		return Close{codeNone, reasonClient}
	case len(payload) == 1:
		return CloseProtocol
	case !utf8.Valid(payload[2:]):
		return CloseBadUTF8
	}
	code := binary.BigEndian.Uint16(payload)
	if 1000 <= code && code <= 1003 || 1007 <= code && code <= 1014 || 3000 <= code && code <= 4999 {
		return Close{code, reasonClient}
	}
	return CloseProtocol
}
