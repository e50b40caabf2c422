package connect

// HasApp reports whether a built-in service can be connected through OAuth, and not only with a
// pasted token.
func (s *Service) HasApp(service string) bool { return s.apps[service] != nil }
