package service

import (
	"encoding/json"
	"net/http"
	"time"
)

// The CSI driver exits unless it can log in to the REST API, where it looks for tagged datastores. Nothing has a tag.

const (
	restSessionPath   = "/rest/com/vmware/cis/session"
	restCategoryPath  = "/rest/com/vmware/cis/tagging/category"
	restSessionHeader = "vmware-api-session-id"
)

// rest serves a call whose only refusal is for its credentials.
func (s *service) rest(answer func(*http.Request) (value any, allowed bool)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var value any
		var outage, allowed bool
		s.Locked(func() {
			if outage = s.Outage; !outage {
				value, allowed = answer(r)
			}
		})
		switch {
		case outage:
			serveUnavailable(w)
		case !allowed:
			http.Error(w, "Authentication required.", http.StatusUnauthorized)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string]any{"value": value}) // the caller may have gone
		}
	}
}

func (s *service) restLogin(r *http.Request) (any, bool) {
	user, password, _ := r.BasicAuth()
	key, err := s.Account.Login(user, password, time.Now())
	return key, err == nil
}

func (s *service) restLogout(r *http.Request) (any, bool) {
	key := r.Header.Get(restSessionHeader)
	defer s.Account.Logout(key)
	return nil, s.Account.IsOpen(key)
}

func (s *service) listCategories(r *http.Request) (any, bool) {
	return []string{}, s.Account.IsOpen(r.Header.Get(restSessionHeader))
}
