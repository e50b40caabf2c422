package fakes

import (
	"encoding/base64"
	"fmt"
	"slices"
)

// GmailMessage is the first of three messages that a search for "invoice" finds, and the only
// unread one. Its body, in ISO-8859-1, starts with "Café" and holds Email and Phone.
const GmailMessage = "18f3a9c2d4e5b601"

const (
	gmailText = "Caf\xe9 invoice attached. " + contact
	png       = "\x89PNG\r\n\x1a\n\x00\x00"
)

// NewGmail returns Gmail's API v1.
func NewGmail(token string) *Server {
	messages := []object{
		{"id": GmailMessage, "subject": "Your invoice", "labelIds": []string{"INBOX", "UNREAD"}},
		{"id": "18f3a9c2d4e5b602", "subject": "Re: invoice", "labelIds": []string{"INBOX"}},
		{"id": "18f3a9c2d4e5b603", "subject": "Invoice paid", "labelIds": []string{"SENT"}},
	}
	var labels []object
	for _, id := range []string{"INBOX", "SENT", "UNREAD"} {
		labels = append(labels, object{"id": id, "name": id, "type": "system"})
	}

	s := &Server{token: token, refuse: googleError}
	s.handle("GET /gmail/v1/users/me/labels", "", func(*request) reply { return ok(object{"labels": labels}) })
	s.handle("GET /gmail/v1/users/me/messages", "q maxResults pageToken labelIds includeSpamTrash", func(r *request) reply {
		var found []object
		for _, m := range messages {
			has, _ := m["labelIds"].([]string)
			lacks := slices.ContainsFunc(r.form["labelIds"], func(label string) bool {
				r.require(find(labels, "id", label) != nil, "Invalid label: %s", label)
				return !slices.Contains(has, label)
			})
			if !lacks && mentions(m["subject"], r.text("q")) {
				found = append(found, object{"id": m["id"], "threadId": m["id"]})
			}
		}
		list := googleList(r, "messages", found, r.number("maxResults", 100, 500))
		if list["resultSizeEstimate"] = len(found); len(found) == 0 {
			delete(list, "messages")
		}
		return ok(list)
	})
	s.handle("GET /gmail/v1/users/me/messages/{id}", "format metadataHeaders", func(r *request) reply {
		if m := find(messages, "id", r.PathValue("id")); m != nil {
			return ok(gmailMessage(m, r.choice("format", "full", "metadata", "minimal", "raw")))
		}
		return googleNotFound()
	})
	return s
}

func gmailMessage(m object, format string) object {
	message := object{
		"id": m["id"], "threadId": m["id"], "labelIds": m["labelIds"], "snippet": "Dana&#39;s invoice",
		"historyId": "4155550132", "internalDate": "1776150846000",
	}
	payload := object{"mimeType": "multipart/mixed", "headers": []object{
		{"name": "From", "value": "Dana Whitfield <" + Email + ">"}, {"name": "Subject", "value": m["subject"]},
	}}
	part := func(media, params, data string) object {
		return object{
			"mimeType": media, "headers": []object{{"name": "Content-Type", "value": media + params}},
			"body": object{"size": len(data), "data": base64.URLEncoding.EncodeToString([]byte(data))},
		}
	}
	switch format {
	case "full":
		payload["parts"] = []object{
			{"mimeType": "multipart/alternative", "body": object{"size": 0}, "parts": []object{
				part("text/plain", "; charset=ISO-8859-1", gmailText), part("text/html", "; charset=UTF-8", "<p>Café: "+contact+"</p>"),
			}},
			part("image/png", "", png),
			{"mimeType": "application/pdf", "filename": "invoice.pdf", "body": object{"size": 48213, "attachmentId": "ANGjdJ8w"}},
		}
		message["payload"] = payload
	case "metadata":
		message["payload"] = payload
	case "raw":
		message["raw"] = base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil,
			"From: %s\r\nSubject: %s\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"+
				"--b\r\nContent-Type: text/plain; charset=ISO-8859-1\r\nContent-Transfer-Encoding: base64\r\n\r\n%s\r\n"+
				"--b\r\nContent-Type: image/png\r\nContent-Transfer-Encoding: base64\r\n\r\n%s\r\n--b--\r\n",
			Email, m["subject"], wrappedBase64(gmailText), wrappedBase64(png)))
	}
	return message
}

// wrappedBase64 encodes data in lines of 60 characters.
func wrappedBase64(data string) string {
	var lines []byte
	for chunk := range slices.Chunk([]byte(data), 45) {
		lines = append(base64.StdEncoding.AppendEncode(lines, chunk), '\n')
	}
	return string(lines)
}
