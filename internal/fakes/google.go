package fakes

import (
	"cmp"
	"net/http"
)

// GoogleThrottled is the body with which Google throttles a user, at status 403.
const GoogleThrottled = `{"error":{"code":403,"message":"User Rate Limit Exceeded",` +
	`"errors":[{"domain":"usageLimits","reason":"userRateLimitExceeded","message":"User Rate Limit Exceeded"}]}}`

func googleError(status int, message string) reply {
	reason := map[int]string{400: "invalid", 401: "authError", 403: "insufficientPermissions", 404: "notFound", 429: "rateLimitExceeded"}[status]
	return reply{status: status, body: object{"error": object{
		"code": status, "message": message,
		"errors": []object{{"domain": "global", "reason": cmp.Or(reason, "backendError"), "message": message}},
	}}}
}

func googleNotFound() reply { return googleError(http.StatusNotFound, "Not Found") }

func googleList(r *request, key string, items []object, size int) object {
	page, next := r.page(items, "pageToken", size)
	list := object{key: page}
	if next != "" {
		list["nextPageToken"] = next
	}
	return list
}
