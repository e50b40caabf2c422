package console_test

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

// A browser keeps cookies and follows redirects.
type browser struct {
	t      *testing.T
	base   string
	client *http.Client
	csrf   string
}

// A page is where a request ended.
type page struct {
	t      *testing.T
	status int
	header http.Header
	url    *url.URL
	html   string
}

var (
	csrfField = regexp.MustCompile(`name="csrf" value="([^"]+)"`)
	tags      = regexp.MustCompile(`<[^>]*>`)
)

func newBrowser(t *testing.T, base string) *browser {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &browser{t: t, base: base, client: &http.Client{Jar: jar}}
}

func signIn(t *testing.T, d *harness.Deployment, email string) *browser {
	b := newBrowser(t, d.API)
	b.post("/sign-in", "email", email, "password", harness.Password).want(200)
	return b
}

// do takes a whole URL, or a path of the console.
func (b *browser) do(method, path string, form url.Values, headers ...string) page {
	b.t.Helper()
	if strings.HasPrefix(path, "/") {
		path = b.base + "/console" + path
	}
	req, err := http.NewRequestWithContext(b.t.Context(), method, path, strings.NewReader(form.Encode()))
	require.NoError(b.t, err)
	req.Header.Set("Accept", "text/html")
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := b.client.Do(req)
	require.NoError(b.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(b.t, err)
	if match := csrfField.FindSubmatch(body); match != nil {
		b.csrf = string(match[1])
	}
	return page{b.t, resp.StatusCode, resp.Header, resp.Request.URL, string(body)}
}

func (b *browser) get(path string) page {
	b.t.Helper()
	return b.do("GET", path, nil)
}

// post sends name and value pairs, with the CSRF token of the last page.
func (b *browser) post(path string, fields ...string) page {
	b.t.Helper()
	form := url.Values{"csrf": {b.csrf}}
	for i := 0; i < len(fields); i += 2 {
		form.Add(fields[i], fields[i+1])
	}
	return b.do("POST", path, form)
}

// text returns what a person reads.
func (p page) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(p.html, " "))), " ")
}

// want checks the status, and that the page says each of texts.
func (p page) want(status int, texts ...string) page {
	p.t.Helper()
	require.Equal(p.t, status, p.status, "%s: %s", p.url, p.text())
	for _, text := range texts {
		require.Contains(p.t, p.text(), text, p.url)
	}
	return p
}
