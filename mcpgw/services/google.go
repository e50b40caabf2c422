package services

import (
	"net/http"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// google completes the declaration of one of Google's APIs.
func google(config rest.Config) rest.Config {
	config.Diagnose = diagnoseGoogle
	config.NextCursor = func(r *rest.Response) string { return r.String("nextPageToken") }
	return config
}

// googleScopes returns each scope both as Google writes it and by its short name.
func googleScopes(names ...string) []string {
	var scopes []string
	for _, name := range names {
		scopes = append(scopes, "https://www.googleapis.com/auth/"+name, name)
	}
	return scopes
}

// diagnoseGoogle tells a 403 that means throttling from one that means no access.
func diagnoseGoogle(r *rest.Response) *rest.Error {
	e := rest.Diagnose(r)
	var reply struct {
		Error struct {
			Errors []struct {
				Reason string `json:"reason"`
			} `json:"errors"`
		} `json:"error"`
	}
	if e == nil || r.Decode(&reply) != nil || len(reply.Error.Errors) == 0 {
		return e
	}
	reason := reply.Error.Errors[0].Reason
	if r.Status == http.StatusForbidden && (reason == "rateLimitExceeded" || reason == "userRateLimitExceeded") {
		e.Kind = rest.Throttled
	}
	e.Message = reason + ": " + e.Message
	return e
}
