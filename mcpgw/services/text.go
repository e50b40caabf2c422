package services

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// What cannot be made text cannot be masked, so a note takes its place.
const (
	omittedBinary = "[binary content omitted]"
	omittedBroken = "[malformed or too deeply nested content omitted]"
)

const maxMailDepth = 16

var toRawBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "", " ", "", "\t", "")

// fromBase64 decodes either alphabet, wrapped or padded or not. Damaged input gives omittedBroken.
func fromBase64(encoded []byte) []byte {
	data, err := base64.RawStdEncoding.DecodeString(toRawBase64.Replace(string(encoded)))
	if err != nil {
		return []byte(omittedBroken)
	}
	return data
}

// toText converts data to UTF-8. Data that is UTF-8 already stays so whatever its label, as labels
// are often stale. With no usable label, the rest is read as Windows-1252.
func toText(data []byte, charset string) string {
	from, err := htmlindex.Get(charset)
	if err != nil {
		from = charmap.Windows1252
	}
	// UTF-16 and ISO-2022 can pass for UTF-8, but for their NULs and escapes.
	if utf8.Valid(data) && (err != nil || !bytes.ContainsAny(data, "\x00\x1b")) {
		from = unicode.UTF8
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(from.NewDecoder()), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return omittedBinary
	}
	return string(text)
}

// headerText decodes the encoded words of RFC 2047.
func headerText(value string) string {
	decoder := mime.WordDecoder{CharsetReader: func(charset string, input io.Reader) (io.Reader, error) {
		data, err := io.ReadAll(input)
		return strings.NewReader(toText(data, charset)), err
	}}
	text, err := decoder.DecodeHeader(value)
	if err != nil {
		return omittedBroken
	}
	return text
}

// messageText renders a whole message with its headers and every part decoded.
func messageText(raw []byte, depth int) string {
	message, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		return omittedBroken
	}
	return entityText(textproto.MIMEHeader(message.Header), message.Body, depth)
}

func entityText(header textproto.MIMEHeader, body io.Reader, depth int) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			fmt.Fprintf(&text, "%s: %s\n", name, headerText(value))
		}
	}
	transfer := strings.ToLower(header.Get("Content-Transfer-Encoding"))
	if transfer == "quoted-printable" {
		body = quotedprintable.NewReader(body)
	}
	data, err := io.ReadAll(body)
	if transfer == "base64" {
		data = fromBase64(data)
	}
	text.WriteString("\n" + partText(header, data, depth))
	if err != nil {
		text.WriteString("\n" + omittedBroken)
	}
	return text.String()
}

// partText renders a body whose transfer encoding has been undone.
func partText(header textproto.MIMEHeader, data []byte, depth int) string {
	media, params, _ := mime.ParseMediaType(header.Get("Content-Type")) // with no type, it is text
	family, _, _ := strings.Cut(media, "/")
	switch {
	case depth > maxMailDepth:
		return omittedBroken
	case media == "message/rfc822":
		return messageText(data, depth+1)
	case family == "multipart":
		var text strings.Builder
		for parts := multipart.NewReader(bytes.NewReader(data), params["boundary"]); ; {
			part, err := parts.NextRawPart()
			if err == io.EOF { // a wrapped EOF means that the message is cut short
				return text.String()
			} else if err != nil {
				return text.String() + omittedBroken
			}
			text.WriteString("--\n" + entityText(part.Header, part, depth+1) + "\n")
		}
	case family != "" && family != "text" && !utf8.Valid(data):
		return omittedBinary
	default:
		return toText(data, params["charset"])
	}
}
