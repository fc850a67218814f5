// Package control is the JSON API through which tests and stand-ins act as everyone but the product.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

// Route is one thing that the API can do. The command line is made from the same table.
type Route struct {
	Path   string
	Help   string
	Fields []Field
	handle func(context.Context, *sim.State, []byte) (any, error)
}

// Field is a field of a route's request.
type Field struct {
	Name     string
	Kind     reflect.Kind
	Required bool
}

// Routes lists every route.
func Routes() []Route {
	return slices.Concat(lookingRoutes, guestRoutes, vmRoutes, datastoreRoutes, volumeRoutes, diskRoutes, moveRoutes, serviceRoutes, taskRoutes, faultRoutes)
}

// New returns the API's handler.
func New(state *sim.State) http.Handler {
	mux := http.NewServeMux()
	for _, route := range Routes() {
		mux.HandleFunc("POST /"+route.Path, func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				respond(w, nil, model.Invalid("", "reading the request: %v", err))
				return
			}
			reply, err := route.handle(r.Context(), state, body)
			respond(w, reply, err)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		respond(w, nil, model.Invalid("", "there is no route %s %q: POST to one that `vcenter --help` lists", r.Method, r.URL.Path))
	})
	return mux
}

// route makes a Route of a function that runs under the lock. Its reply must share no memory with the state.
func route[Request any](path, help string, handle func(*sim.State, Request) (any, error)) Route {
	return unlockedRoute(path, help, func(_ context.Context, s *sim.State, request Request) (reply any, err error) {
		s.Locked(func() { reply, err = handle(s, request) })
		return reply, err
	})
}

func unlockedRoute[Request any](path, help string, handle func(context.Context, *sim.State, Request) (any, error)) Route {
	fields := fieldsOf(reflect.TypeFor[Request]())
	return Route{path, help, fields, func(ctx context.Context, s *sim.State, body []byte) (any, error) {
		var request Request
		if err := decode(body, &request, fields); err != nil {
			return nil, err
		}
		return handle(ctx, s, request)
	}}
}

func fieldsOf(request reflect.Type) []Field {
	var fields []Field
	for _, field := range reflect.VisibleFields(request) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		kind := field.Type
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		if name != "" && name != "-" {
			fields = append(fields, Field{name, kind.Kind(), field.Tag.Get("control") == "required"})
		}
	}
	return fields
}

// decode reads a request over what is already in it. An empty body is an empty object.
func decode(body []byte, request any, fields []Field) error {
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	var present map[string]json.RawMessage
	if err := json.Unmarshal(body, &present); err != nil {
		return model.Invalid("", "the request is not a JSON object: %v", err)
	}
	for _, field := range fields {
		if value := string(present[field.Name]); field.Required && (value == "" || value == "null") {
			return model.Invalid(field.Name, "the request needs %q", field.Name)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return model.Invalid("", "the request does not fit this route: %v", err)
	}
	return nil
}

// Failure is the body of every reply but a 200.
type Failure struct {
	Error string `json:"error"`
	Fault string `json:"fault"`
}

// nothing is an empty request or reply.
type nothing struct{}

func respond(w http.ResponseWriter, reply any, err error) {
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		fault := model.AsFault(err)
		w.WriteHeader(statusOf(fault))
		reply = Failure{fault.Error(), fault.Type}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(reply) // it can fail only if the caller has gone
}

func statusOf(fault *model.Fault) int {
	switch fault.Type {
	case "InvalidArgument", "InvalidDatastorePath":
		return http.StatusBadRequest
	case "NotFound", "ManagedObjectNotFound", "FileNotFound", "InvalidDatastore", "CnsNotRegisteredFault":
		return http.StatusNotFound
	case "Timedout":
		return http.StatusRequestTimeout
	}
	return http.StatusConflict
}

// minutesAgo dates something that a test cannot wait for.
func minutesAgo(minutes uint32) time.Time {
	return time.Now().UTC().Add(-time.Duration(minutes) * time.Minute)
}

// one picks the only item that a name matches.
func one[T any](kind, name string, items []T, matches func(T) bool) (found T, err error) {
	items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
	switch len(items) {
	case 0:
		return found, model.Refuse("ManagedObjectNotFound", name, "there is no %s %q", kind, name)
	case 1:
		return items[0], nil
	}
	return found, model.Invalid(kind, "%d %ss are named %q: give the moref", len(items), kind, name)
}
