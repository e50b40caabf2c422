package rest

import "slices"

// Scopes returns, sorted, every OAuth scope that reaches one of the tools.
func (s *Service) Scopes() []string {
	var scopes []string
	for _, tool := range s.config.Tools {
		scopes = append(scopes, tool.Scopes...)
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}
