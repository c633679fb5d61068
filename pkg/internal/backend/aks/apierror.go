package aks

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/samber/lo"
)

// maxMessage limits Azure's error text, so that it fits in a Kubernetes event together with Joiner's own message.
const maxMessage = 600

// apiError is an error reply from Azure, reduced to one line that is safe to show to users.
type apiError struct {
	// status is 200 for an operation that was accepted and then failed.
	status int
	// codes and message are collected from all nested errors in the reply, outermost first.
	codes   []string
	message string
}

func (e *apiError) Error() string {
	head := fmt.Sprintf("HTTP %d", e.status)
	if len(e.codes) > 0 {
		head = strings.Join(e.codes, ", ")
	}
	if e.message == "" {
		return head
	}
	return head + ": " + lo.Ellipsis(e.message, maxMessage)
}

// has reports whether the reply has any of the error codes. It searches the message too, as Azure sometimes puts a code only there.
func (e *apiError) has(codes ...string) bool {
	words := strings.FieldsFunc(e.message, func(r rune) bool { return strings.ContainsRune(` "'\:,.=()[]{}`, r) })
	return lo.Some(e.codes, codes) || lo.Some(words, codes)
}

func (e *apiError) says(fragments ...string) bool {
	message := strings.ToLower(e.message)
	return slices.ContainsFunc(fragments, func(f string) bool { return strings.Contains(message, strings.ToLower(f)) })
}

// errorBody can decode all three error formats: those of AKS, of Resource Manager and of a failed operation.
type errorBody struct {
	Code    string      `json:"code"`
	Message string      `json:"message"`
	Details []errorBody `json:"details"`
	Error   *errorBody  `json:"error"`
}

func (e *apiError) add(body errorBody) {
	if body.Code != "" && body.Code != "Unspecified" && !slices.Contains(e.codes, body.Code) {
		e.codes = append(e.codes, body.Code)
	}
	e.message = strings.Join(strings.Fields(e.message+" "+body.Message), " ")
	if body.Error != nil {
		e.add(*body.Error)
	}
	for _, detail := range body.Details {
		e.add(detail)
	}
}

// entraCause extracts the cause from a Microsoft Entra sign-in error, without the trace IDs that change on every attempt.
var entraCause = regexp.MustCompile(`AADSTS\d+: .*?(?:\\r|\\n| Trace ID|"|\n|$)`)

// explain turns an error of the SDK, which spans many lines and may hold signed URLs, into one line.
func explain(err error) error {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		e := &apiError{status: response.StatusCode}
		var body errorBody
		if payload, err := runtime.Payload(response.RawResponse); err == nil {
			_ = json.Unmarshal(payload, &body) // If one field has an unexpected type, the others are still decoded.
			e.add(body)
		}
		return e
	}
	if signIn, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok {
		cause, _, _ := strings.Cut(signIn.Error(), "\n")
		if found := entraCause.FindString(signIn.Error()); found != "" {
			cause = strings.NewReplacer(`\r`, "", `\n`, "", "\n", "", " Trace ID", "", `"`, "").Replace(found)
		}
		if r := signIn.RawResponse; r != nil && r.StatusCode < http.StatusInternalServerError && r.StatusCode != http.StatusTooManyRequests {
			return &apiError{status: http.StatusUnauthorized, codes: []string{"SignInFailed"}, message: cause}
		}
		return fmt.Errorf("signing in, %s", cause)
	}
	if transport, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("calling Azure, %w", transport.Err)
	}
	return err
}

func hasStatus(err error, statuses ...int) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && slices.Contains(statuses, e.status)
}

func isDenied(err error) bool {
	return hasStatus(err, http.StatusUnauthorized, http.StatusForbidden)
}

// isMissing reports whether Azure says that a pool or machine does not exist. A 404 for the cluster or resource group does not count.
func isMissing(err error) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && e.status == http.StatusNotFound && len(e.codes) > 0 && e.codes[0] == "NotFound" && !e.says("managed cluster")
}
