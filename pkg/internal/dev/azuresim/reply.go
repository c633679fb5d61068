package azuresim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// reply is an HTTP response. Its body is already encoded, so that it can be sent after the lock is released.
// A check returns a *reply to refuse the request and nil to pass, so cmp.Or picks the first refusal of several checks.
type reply struct {
	status int
	header http.Header
	body   []byte
	// pending is set, instead of a status and body, for a create that the fault slow-accept delays.
	pending *pendingCreate
	// delay is how long, in real time, the fault slow-put holds the reply back, unless cleared is closed first.
	delay   time.Duration
	cleared <-chan struct{}
}

func emptyReply(status int) *reply { return &reply{status: status, header: http.Header{}} }

func jsonReply[T any](status int, body T) *reply {
	data, err := json.Marshal(body)
	if err != nil {
		return armError(http.StatusInternalServerError, "InternalServerError", "%v", err)
	}
	return &reply{status: status, header: http.Header{"Content-Type": {"application/json"}}, body: data}
}

func (r *reply) with(header, value string) *reply {
	r.header.Set(header, value)
	return r
}

// list is the envelope of ARM's collections.
type list[T any] struct {
	Value    []T    `json:"value"`
	NextLink string `json:"nextLink,omitempty"`
}

type errorDetail struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func detail(code, format string, args ...any) *errorDetail {
	return &errorDetail{Code: code, Message: fmt.Sprintf(format, args...)}
}

// armError returns an error in the format of ARM and Compute, which wrap it in an "error" object.
func armError(status int, code, format string, args ...any) *reply {
	body, _ := json.Marshal(map[string]*errorDetail{"error": detail(code, format, args...)}) // Strings always encode.
	return &reply{status: status, header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}, body: body}
}

// aksErrorBody is the format of errors from AKS, which are not wrapped in an "error" object.
type aksErrorBody struct {
	Code    string        `json:"code"`
	Details []errorDetail `json:"details"`
	Message string        `json:"message"`
	Subcode string        `json:"subcode"`
	Target  string        `json:"target,omitempty"`
}

func aksError(status int, code, format string, args ...any) *reply {
	return jsonReply(status, aksErrorBody{Code: code, Message: fmt.Sprintf(format, args...)})
}

// refuse rejects one field of a pool or a machine.
func refuse(code, field, format string, args ...any) *reply {
	return jsonReply(http.StatusBadRequest, aksErrorBody{
		Code: code, Message: fmt.Sprintf(format, args...), Target: "agentPoolProfile." + field,
	})
}

func invalid(field, format string, args ...any) *reply {
	return refuse("InvalidParameter", field, format, args...)
}

func unchangeable(field string) *reply {
	return refuse("PropertyChangeNotAllowed", field, "Changing property 'properties.%s' is not allowed.", field)
}
