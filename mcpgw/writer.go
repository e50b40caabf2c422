package mcpgw

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"

	"github.com/deeplinq/deeplinq/internal/httpx"
)

// A replyWriter sends plain JSON, unless the client accepts an event stream and there is
// something to stream. Write errors are dropped: they mean that the client has gone.
type replyWriter struct {
	w http.ResponseWriter
	r *http.Request
	// metadata is for the challenge of a 401.
	metadata string
	// canStream and mustStream come from the Accept header.
	canStream, mustStream bool
	batch                 bool
	started, streaming    bool
}

var jsonContentType = []string{"application/json"}

func newReplyWriter(w http.ResponseWriter, r *http.Request, metadata string) replyWriter {
	var takesJSON, takesStream bool
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(r.Header["Accept"], ",")), ",") {
		mediaType, params, _ := strings.Cut(item, ";")
		if _, weight, ok := strings.Cut(params, "q="); ok && strings.Trim(weight, "0. ") == "" {
			continue
		}
		switch strings.TrimSpace(mediaType) {
		case "application/json", "application/*", "*/*":
			takesJSON = true
		case "text/event-stream", "text/*":
			takesStream = true
		}
	}
	return replyWriter{w: w, r: r, metadata: metadata, canStream: takesStream, mustStream: takesStream && !takesJSON}
}

// send writes the whole answer to a request that is not a batch.
func (o *replyWriter) send(status int, reply []byte) {
	if o.streaming || o.mustStream && status == http.StatusOK {
		o.sendEvent(reply)
		return
	}
	h := o.w.Header()
	if status == http.StatusUnauthorized {
		h.Set("WWW-Authenticate", httpx.SignInChallenge(o.r.Header, o.metadata))
	}
	if reply != nil {
		h["Content-Type"], h["Content-Length"] = jsonContentType, []string{strconv.Itoa(len(reply))}
	}
	o.w.WriteHeader(status)
	_, _ = o.w.Write(reply)
}

// sendEvent writes one message to the event stream, which it opens if need be.
func (o *replyWriter) sendEvent(message []byte) {
	if !o.streaming {
		o.started, o.streaming = true, true
		h := o.w.Header()
		h.Set("Content-Type", "text/event-stream")
		h.Set("Cache-Control", "no-cache")
		h.Set("X-Accel-Buffering", "no")
	}
	// A line break would end the event. In JSON it can only be spacing.
	for _, lineBreak := range [...]string{"\n", "\r"} {
		if bytes.Contains(message, []byte(lineBreak)) {
			message = bytes.ReplaceAll(message, []byte(lineBreak), nil)
		}
	}
	o.write([]byte("event: message\ndata: "), message, []byte("\n\n"))
	_ = http.NewResponseController(o.w).Flush()
}

func (o *replyWriter) sendItem(reply []byte) {
	switch {
	case o.mustStream:
		o.sendEvent(reply)
	case o.started:
		o.write([]byte(","), reply)
	default:
		o.started, o.w.Header()["Content-Type"] = true, jsonContentType
		o.write([]byte("["), reply)
	}
}

func (o *replyWriter) endBatch() {
	switch {
	case !o.started:
		o.w.WriteHeader(http.StatusAccepted)
	case !o.streaming:
		o.write([]byte("]"))
	}
}

func (o *replyWriter) write(parts ...[]byte) {
	for _, part := range parts {
		_, _ = o.w.Write(part)
	}
}
