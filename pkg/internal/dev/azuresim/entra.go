package azuresim

import (
	"net/http"
	"net/url"
	"strings"
)

type openIDConfiguration struct {
	Issuer                string `json:"issuer"`
	AuthorizationEndpoint string `json:"authorization_endpoint"`
	TokenEndpoint         string `json:"token_endpoint"`
}

type tokenResponse struct {
	TokenType   string `json:"token_type"`
	AccessToken string `json:"access_token"`
	ExpiresIn   int    `json:"expires_in"`
}

func oauthError(status int, code, description string) *reply {
	return jsonReply(status, map[string]string{"error": code, "error_description": description})
}

func checkTenant(r *request) *reply {
	if tenant := r.PathValue("tenant"); tenant != TenantID {
		return oauthError(http.StatusBadRequest, "invalid_tenant", "AADSTS90002: Tenant '"+tenant+"' not found.")
	}
	return nil
}

func serveOpenIDConfiguration(r *request) *reply {
	authority := r.origin() + "/" + TenantID
	return jsonReply(http.StatusOK, openIDConfiguration{
		Issuer:                authority + "/v2.0",
		AuthorizationEndpoint: authority + "/oauth2/v2.0/authorize",
		TokenEndpoint:         authority + "/oauth2/v2.0/token",
	})
}

// issueToken trades the federated token for an access token, as workload identity does.
func issueToken(r *request) *reply {
	form, err := url.ParseQuery(string(r.body))
	switch {
	case err != nil, r.Method != http.MethodPost, form.Get("grant_type") != "client_credentials":
		return oauthError(http.StatusBadRequest, "unsupported_grant_type", "AADSTS70003: POST a form with the client_credentials grant.")
	case form.Get("client_id") != ClientID:
		return oauthError(http.StatusBadRequest, "unauthorized_client", "AADSTS700016: The tenant has no application '"+form.Get("client_id")+"'.")
	case strings.TrimSpace(form.Get("client_assertion")) != FederatedToken:
		return oauthError(http.StatusUnauthorized, "invalid_client", "AADSTS70021: No federated identity matches the assertion.")
	case !strings.Contains(form.Get("scope"), "/.default"):
		return oauthError(http.StatusBadRequest, "invalid_scope", "AADSTS1002012: The scope must end in /.default.")
	}
	return jsonReply(http.StatusOK, tokenResponse{TokenType: "Bearer", AccessToken: AccessToken, ExpiresIn: 24 * 60 * 60})
}

func authenticate(r *request) *reply {
	code, message := "InvalidAuthenticationToken", "The access token is invalid."
	switch r.Header.Get("Authorization") {
	case "Bearer " + AccessToken:
		return nil
	case "":
		code, message = "AuthenticationFailed", "The 'Authorization' header is missing."
	}
	return armError(http.StatusUnauthorized, code, "%s", message).
		with("WWW-Authenticate", `Bearer authorization_uri="`+r.origin()+"/"+TenantID+`", error="invalid_token"`)
}
