package services

import (
	"html"
	"net/textproto"
	"slices"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

func gmail() rest.Config {
	all := append(googleScopes("gmail.modify", "gmail.readonly"), "https://mail.google.com/")
	read := slices.Concat(all, googleScopes("gmail.messages", "gmail.messages.readonly"))
	cursor := rest.Cursor("pageToken")
	return google(rest.Config{
		Name: "gmail", Title: "Gmail", BaseURL: "https://gmail.googleapis.com/gmail/v1/users/me",
		Tools: []rest.Tool{{
			Name: "list_messages", Description: "List messages with optional label filter",
			Permission: "gmail:messages:list", Scopes: slices.Concat(read, googleScopes("gmail.metadata")),
			Route: "GET /messages",
			Params: []rest.Param{
				size("limit", "maxResults", "Max messages", 10, 500, "max_results", "maxResults"),
				{Name: "label_ids", As: "labelIds", Aliases: []string{"labelIds"}, Description: "Filter by label IDs", Type: rest.Strings, Max: 100},
				cursor,
			},
		}, {
			Name: "read_message", Description: "Get full message content",
			Permission: "gmail:messages:read", Scopes: read,
			Route: "GET /messages/{message_id}", Finish: decodeMessage,
			Params: []rest.Param{
				id("message_id", "Message ID", "messageId", "id"),
				choice("format", "Response format", "full", "metadata", "minimal", "raw"),
			},
		}, {
			Name: "search_messages", Description: "Search messages by Gmail query syntax",
			Permission: "gmail:messages:search", Scopes: read,
			Route: "GET /messages",
			Params: []rest.Param{
				query("q", "Gmail search query (same syntax as Gmail search bar)", "q"),
				size("limit", "maxResults", "Max results", 10, 500, "max_results", "maxResults"), cursor,
			},
		}, {
			Name: "list_labels", Description: "List all Gmail labels",
			Permission: "gmail:labels:list",
			Scopes:     slices.Concat(all, googleScopes("gmail.metadata", "gmail.labels", "gmail.labels.readonly")),
			Route:      "GET /labels",
		}},
	})
}

type gmailPart struct {
	MimeType string `json:"mimeType,omitzero"`
	Headers  []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"headers,omitzero"`
	Body struct {
		Data  string  `json:"data,omitzero"`
		Text  string  `json:"text,omitzero"`
		Other members `json:",embed"`
	} `json:"body,omitzero"`
	Parts []gmailPart `json:"parts,omitzero"`
	Other members     `json:",embed"`
}

// decodeMessage leaves nothing encoded, so that the masker and the model can both read it.
func decodeMessage(_ *rest.Call, r *rest.Response) ([]byte, error) {
	var message struct {
		Other   members   `json:",embed"`
		Snippet string    `json:"snippet,omitzero"`
		Payload gmailPart `json:"payload,omitzero"`
		Raw     string    `json:"raw,omitzero"`
	}
	if err := r.Decode(&message); err != nil {
		return nil, err
	}
	message.Snippet = html.UnescapeString(message.Snippet)
	message.Payload.decode()
	if message.Raw != "" {
		message.Raw = messageText(fromBase64([]byte(message.Raw)), 0)
	}
	return encode(message)
}

// decode replaces each body's data with text.
func (p *gmailPart) decode() {
	header := textproto.MIMEHeader{}
	for i, h := range p.Headers {
		header.Add(h.Name, h.Value)
		p.Headers[i].Value = headerText(h.Value)
	}
	if p.Body.Data != "" {
		header.Add("Content-Type", p.MimeType)
		p.Body.Text, p.Body.Data = partText(header, fromBase64([]byte(p.Body.Data)), 0), ""
	}
	for i := range p.Parts {
		p.Parts[i].decode()
	}
}
