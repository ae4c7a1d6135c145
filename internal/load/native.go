package load

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Native is wsbroker's own dialect.
type Native struct {
	// Admins are the admin listeners that mint tokens: one for each of Target.URLs, or one
	// for all the replicas of a cluster. With none, clients bring no token.
	Admins []string
	Secret string
	// Tier is named in each token. Empty leaves the broker's default.
	Tier string
	// Permissions are granted to each token.
	Permissions []string
}

// FittingTier names the smallest tier of the default policy that holds so many subscriptions.
func FittingTier(subscriptions int) string {
	switch {
	case subscriptions <= 50:
		return ""
	case subscriptions <= 1000:
		return "MarketMaker"
	}
	return "Unlimited"
}

// adminClient holds few descriptors, however many clients are minting.
var adminClient = &http.Client{
	Timeout:   joinTimeout,
	Transport: &http.Transport{MaxConnsPerHost: 64, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Second},
}

// Query mints a token.
func (n *Native) Query(ctx context.Context, server int, account string) (string, error) {
	if len(n.Admins) == 0 {
		return "", nil
	}
	body, _ := json.Marshal(struct {
		Account     string   `json:"account"`
		Tier        string   `json:"tier,omitempty"`
		Permissions []string `json:"permissions,omitempty"`
	}{account, n.Tier, n.Permissions})
	admin := strings.TrimSuffix(n.Admins[server%len(n.Admins)], "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, admin+"/admin/tokens", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+n.Secret)
	request.Header.Set("Content-Type", "application/json")
	response, err := adminClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("minting a token: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return "", fmt.Errorf("minting a token: %w", readRefusal(response))
	}
	var minted struct{ Token string }
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&minted); err != nil {
		return "", fmt.Errorf("minting a token: %w", err)
	}
	return "token=" + url.QueryEscape(minted.Token), nil
}

const (
	// A client with up to singleFrames markets sends a frame for each, as SDKs do. One
	// with more sends batches, so as to stay within its tier's frame rate.
	singleFrames = 10
	batchMarkets = 500
)

// Subscribe resumes each market that has a cursor.
func (*Native) Subscribe(cursors []Cursor) (messages [][]byte) {
	if len(cursors) <= singleFrames {
		for _, cursor := range cursors {
			message := []byte(`{"op":"subscribe","channel":"trades","market":"` + cursor.Market + `"`)
			if cursor.Since != 0 {
				message = strconv.AppendUint(append(message, `,"since":`...), cursor.Since, 10)
			}
			messages = append(messages, append(message, '}'))
		}
		return messages
	}
	for ; len(cursors) > 0; cursors = cursors[min(len(cursors), batchMarkets):] {
		batch := struct {
			Op      string            `json:"op"`
			Channel string            `json:"channel"`
			Markets []string          `json:"markets"`
			Since   map[string]uint64 `json:"since,omitempty"`
		}{Op: "subscribe", Channel: "trades", Since: map[string]uint64{}}
		for _, cursor := range cursors[:min(len(cursors), batchMarkets)] {
			batch.Markets = append(batch.Markets, cursor.Market)
			if cursor.Since != 0 {
				batch.Since[cursor.Market] = cursor.Since
			}
		}
		message, _ := json.Marshal(batch)
		messages = append(messages, message)
	}
	return messages
}

const payloadKey = `,"payload":`

// Decode knows the size of a payload and how each market's events start, so it
// checks an event by comparing bytes. Only other frames are parsed as JSON.
func (*Native) Decode(message []byte, c *Client) {
	markets := c.fleet.markets
	payloadAt := len(message) - 1 - c.fleet.shape.Payload
	if seqEnd := payloadAt - len(payloadKey); seqEnd > 0 && string(message[seqEnd:payloadAt]) == payloadKey {
		if event := readStamp(message[payloadAt:]); uint64(event.market) < uint64(len(markets)) {
			envelope := markets[event.market].envelope
			if len(envelope) < seqEnd && string(message[:len(envelope)]) == envelope {
				if seq := parseSeq(message[len(envelope):seqEnd]); seq != 0 {
					c.reader.memo.remember(message, payloadAt+stampEnd, event, seq)
					c.deliver(event, seq)
					return
				}
			}
		}
	}
	decodeJSON(message, c)
}

func decodeJSON(message []byte, c *Client) {
	var frame struct {
		Op        string          `json:"op"`
		Market    string          `json:"market"`
		Seq       uint64          `json:"seq"`
		SeqAtJoin uint64          `json:"seq_at_join"`
		Payload   json.RawMessage `json:"payload"`
		Code      string          `json:"code"`
		Message   string          `json:"message"`
	}
	if json.Unmarshal(message, &frame) != nil {
		c.Malformed()
		return
	}
	if frame.Op == "error" {
		c.Refused(frame.Code, frame.Message)
		return
	}
	sub := c.subscriptionNamed(frame.Market)
	switch {
	case sub == nil:
		c.Malformed()
	case frame.Op == "subscribed":
		if sub.seq == 0 {
			sub.seq = frame.SeqAtJoin
		}
		c.Subscribed()
	case frame.Op == "out_of_sync":
		sub.excused = true
		c.reader.tally.faults.OutOfSync++
	case frame.Op == "event" && frame.Seq != 0 && len(frame.Payload) >= stampEnd && readStamp(frame.Payload).market == sub.market:
		c.Event(frame.Payload, frame.Seq)
	default:
		c.Malformed()
	}
}

func (c *Client) subscriptionNamed(name string) *subscription {
	number, err := strconv.ParseUint(name[strings.LastIndexByte(name, '-')+1:], 10, 32)
	if err != nil {
		return nil
	}
	if sub := c.subscription(uint32(number)); sub != nil && c.fleet.markets[number].name == name {
		return sub
	}
	return nil
}
