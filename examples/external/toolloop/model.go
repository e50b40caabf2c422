package main

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// scriptedModel speaks the Messages API. It says what it was sent, and then calls one tool that it
// was offered and one that it was not.
type scriptedModel struct{}

func (scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Tools []struct {
			Name   string
			Schema struct{ Required []string } `json:"input_schema"`
		}
		Messages []struct {
			Content []struct {
				Content []struct{ Text string }
				IsError bool `json:"is_error"`
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || r.URL.Path != "/v1/messages" || len(request.Messages) == 0 {
		http.Error(w, "not a Messages request", http.StatusBadRequest)
		return
	}
	remark := fmt.Sprint("I was offered ", request.Tools)
	for _, block := range request.Messages[len(request.Messages)-1].Content {
		for _, result := range block.Content {
			remark = fmt.Sprintf("I was told %q (error: %t)", result.Text, block.IsError)
		}
	}
	content, stop := fmt.Sprintf(`{"type": "text", "text": %q}`, remark), "end_turn"
	if script, turn := []string{"crm__find", "crm__delete"}, len(request.Messages)/2; turn < len(script) {
		content += fmt.Sprintf(`, {"type": "tool_use", "id": "toolu_%d", "name": %q, "input": {"name": "Ada"}}`, turn, script[turn])
		stop = "tool_use"
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"id": "msg_1", "type": "message", "role": "assistant", "stop_reason": %q, "content": [%s]}`, stop, content)
}
