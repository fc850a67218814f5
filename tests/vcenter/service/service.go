// Package service is the vCenter that the product sees: /sdk and /vsanHealth.
package service

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/xml"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
	"volwarden.io/vcenter/wire"
)

const (
	vimPath = "/sdk"
	cnsPath = "/vsanHealth"

	vimNamespace = "urn:vim25"
	cnsNamespace = "urn:vsan"

	driverAgent = "k8s-csi-useragent"
	// scratchAgent is the session in which `cargo conformance` makes and deletes its disks.
	scratchAgent = "volwarden-conformance"

	maxRequestBytes = 16 << 20
	xmlContentType  = "text/xml; charset=utf-8"
)

// service adds to the shared state what only SOAP clients see. The state's lock covers it too.
type service struct {
	*sim.State
	inventory *inventory
	tasks     *tasks
}

// New returns the handler of the SOAP and REST endpoints and of the version files.
func New(state *sim.State) http.Handler {
	tasks := newTasks()
	s := &service{State: state, inventory: newInventory(state, tasks), tasks: tasks}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+vimPath, s.serveSOAP)
	mux.HandleFunc("POST "+cnsPath, s.serveSOAP)
	mux.HandleFunc("POST "+policyPath, s.serveSOAP)
	mux.Handle("POST "+restSessionPath, s.rest(s.restLogin))
	mux.Handle("DELETE "+restSessionPath, s.rest(s.restLogout))
	mux.Handle("GET "+restCategoryPath, s.rest(s.listCategories))
	mux.Handle("GET /sdk/vimServiceVersions.xml", s.versionFile(vimNamespace, state.Profile.APIVersion))
	mux.Handle("GET /sdk/vsanServiceVersions.xml", s.versionFile(cnsNamespace, state.Profile.VsanVersion))
	return mux
}

func (s *service) versionFile(namespace, version string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		var outage bool
		s.Locked(func() { outage = s.Outage })
		if outage {
			serveUnavailable(w)
			return
		}
		w.Header().Set("Content-Type", xmlContentType)
		fmt.Fprintf(w, xml.Header+`<namespaces version="1.0">
 <namespace>
  <name>%s</name>
  <version>%s</version>
  <priorVersions><version>7.0</version><version>6.7</version></priorVersions>
 </namespace>
</namespaces>
`, namespace, version)
	}
}

func (s *service) serveSOAP(w http.ResponseWriter, r *http.Request) {
	envelope, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c := &call{service: s, context: r.Context(), path: r.URL.Path, header: w.Header()}
	c.speaksVsan = strings.HasPrefix(strings.Trim(r.Header.Get("SOAPAction"), `"`), cnsNamespace+"/")
	c.fromDriver = strings.HasPrefix(r.UserAgent(), driverAgent) || r.UserAgent() == scratchAgent
	if cookie, err := r.Cookie(soap.SessionCookieName); err == nil {
		c.session = cookie.Value
	}
	value, err := c.serve(envelope)
	switch err {
	case errDropped:
		panic(http.ErrAbortHandler) // net/http's way to cut the connection
	case errUnavailable:
		serveUnavailable(w)
	default:
		serveEnvelope(w, c.request, value, err)
	}
}

func serveUnavailable(w http.ResponseWriter) {
	http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
}

func serveEnvelope(w http.ResponseWriter, request wire.Request, value any, fault error) {
	status := http.StatusOK
	var body []byte
	var err error
	if fault == nil {
		body, err = wire.Reply(request, value)
	} else {
		status = http.StatusInternalServerError
		body, err = wire.FaultReply(model.AsFault(fault))
	}
	if err != nil {
		http.Error(w, "the simulator could not encode its reply: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", xmlContentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // a test may well have killed the caller
}
