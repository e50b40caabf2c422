package oauthmock

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
)

type failure struct {
	Error string `json:"error"`
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // the client may have left
}

// form returns the parameters of a form body, and none for any other body.
func form(r *http.Request) url.Values {
	if r.ParseForm() != nil {
		return nil
	}
	return r.PostForm
}

// object returns the members of a JSON body, and none for any other body.
func object(r *http.Request) url.Values {
	var members map[string]string
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") || json.UnmarshalRead(r.Body, &members) != nil {
		return nil
	}
	p := make(url.Values)
	for name, value := range members {
		p.Set(name, value)
	}
	return p
}

// hasBasic reports whether r has the pre-registered client's credentials as plain HTTP Basic.
func (s *Server) hasBasic(r *http.Request) bool {
	id, secret, _ := r.BasicAuth()
	return id == s.ClientID && secret == s.ClientSecret
}

// hasFields reports whether p has the pre-registered client's credentials.
func (s *Server) hasFields(p url.Values) bool {
	return p.Get("client_id") == s.ClientID && p.Get("client_secret") == s.ClientSecret
}

// unless returns the problem if the requirement is not met.
func unless(met bool, problem string) string {
	if met {
		return ""
	}
	return problem
}
