// Package e2e tests whole deployments, where a behaviour spans packages: approvals, safe retries,
// external servers and the built-in services.
package e2e
