package service

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
	"volwarden.io/vcenter/wire"
)

// The ways in which a call can end without an envelope.
var (
	errDropped     = errors.New("the connection is cut")
	errUnavailable = errors.New("the service is unavailable")
)

// call is one SOAP request on its way through the service.
type call struct {
	*service
	context context.Context // ends when the client hangs up
	path    string
	header  http.Header // of the reply
	session string
	// speaksVsan says whether the SOAPAction names the API version that has CNS's types.
	speaksVsan bool
	// fromDriver says that the CSI driver, its syncer or one who plays its part calls, whom Volwarden's rules do not bind.
	fromDriver bool

	request   wire.Request
	method    method
	operation operation
	entry     *sim.Call
	// rule acts on this call, if it is set, and action is what it does to a method of this style.
	rule   *sim.Rule
	action sim.Action
}

// serve returns the call's returnval, or why it has none.
func (c *call) serve(envelope []byte) (any, error) {
	var delay time.Duration
	c.Locked(func() { delay = c.RequestDelay })
	time.Sleep(delay)

	arguments, malformed := c.decode(envelope)
	var refusal error
	c.Locked(func() { refusal = c.admit(arguments, malformed) })
	if refusal != nil {
		return nil, refusal
	}
	if err := c.interfere(sim.Before); err != nil {
		c.Locked(func() { c.entry.Outcome = outcome(err) })
		return nil, err
	}
	if c.method.style == immediate {
		return c.runNow()
	}
	return c.runAsTask()
}

// decode finds the method and reads its arguments. It needs no lock.
func (c *call) decode(envelope []byte) (arguments any, err error) {
	if c.request, err = wire.Open(envelope); err != nil {
		return nil, err
	}
	if c.path == policyPath {
		c.session = c.request.SessionHeader()
	}
	method, served := methods[c.request.Method]
	if _, namespace := method.endpoint(c.request.Method); !served || c.request.Namespace != namespace {
		return nil, c.unresolved()
	}
	c.method = method
	return c.request.Decode(method.arguments, c.Profile.Has)
}

func (c *call) unresolved() error {
	return errors.New("Unable to resolve WSDL method name " + c.request.Method + " in " + c.request.Namespace)
}

// admit logs the call, and either refuses it or finds the rule that acts on it.
func (c *call) admit(arguments any, malformed error) error {
	refusal := c.plan(arguments, malformed)
	if c.Outage {
		refusal = errUnavailable
	}
	c.entry = c.Journal.Record(sim.Call{
		Method: c.request.Method, Write: c.method.write, Session: c.session,
		Volumes: c.operation.volumes, VMs: c.operation.vms,
	})
	c.Journal.Report(c.entry, c.operation.breaches...)
	if refusal != nil {
		c.entry.Outcome = outcome(refusal)
		return refusal
	}
	if c.rule = c.Rules.Claim(c.entry); c.rule != nil {
		c.action = nearestAction(c.rule.Do, c.method.style)
	}
	return nil
}

func (c *call) plan(arguments any, malformed error) error {
	if malformed != nil {
		return model.Refuse("InvalidRequest", "", "%v", malformed)
	}
	this := wire.This(arguments)
	if !c.Profile.Has(c.method.since) {
		if c.World.Switches.MethodNotFound {
			return model.Refuse("MethodNotFound", this.String(), "%s has no method %s", this, c.request.Method)
		}
		return model.Refuse("InvalidRequest", "", "%v", c.unresolved())
	}
	// The arguments are read even without a session, so that the log shows what was asked for.
	operation, invalid := c.method.plan(c, arguments)
	c.operation = operation
	if !c.method.open && !c.Account.IsOpen(c.session) {
		return notAuthenticated()
	}
	if path, _ := c.method.endpoint(c.request.Method); path != c.path || !c.method.belongsTo(this.Type) || !c.exists(this) {
		return model.NoSuchObject(this.Type, this.Value)
	}
	return cmp.Or(invalid, c.Account.Authorize(slices.Concat(privileges[c.request.Method], operation.privileges)))
}

func notAuthenticated() error {
	return model.Refuse("NotAuthenticated", "", "The session is not authenticated.")
}

func (c *call) exists(ref types.ManagedObjectReference) bool {
	if ref.Type == cnsManager {
		return ref.Value == "cns-volume-manager"
	}
	return ref == policyServiceRef || ref == policyManagerRef || ref == policySolverRef || c.inventory.has(c, ref)
}

// nearestAction lowers an action to one that a method of this style can show.
func nearestAction(action sim.Action, style style) sim.Action {
	if action == sim.VolumeFault && style != asCNSTask {
		action = sim.TaskError
	}
	if style != immediate {
		return action
	}
	switch action {
	case sim.TaskError, sim.LandLate:
		return sim.SOAPFault
	case sim.Vanish:
		return sim.Drop
	case sim.HoldTask:
		return sim.Hold
	}
	return action
}

// due says whether the call's rule takes this action at this moment.
func (c *call) due(moment sim.Moment, action sim.Action) bool {
	return c.rule != nil && c.rule.When == moment && c.action == action
}

// interfere lets the rule act on the request or the reply. An error ends the call.
func (c *call) interfere(moment sim.Moment) (err error) {
	switch {
	case c.due(moment, sim.Hold):
		if !c.Park(c.rule) {
			err = errDropped
		}
	case c.due(moment, sim.SOAPFault):
		c.Locked(func() { err = c.inject() })
	case c.due(moment, sim.HTTP503):
		c.Locked(c.rule.Fire)
		err = errUnavailable
	case c.due(moment, sim.Drop):
		c.Locked(c.rule.Fire)
		err = errDropped
	}
	return err
}

// inject fires the rule, and returns its fault as one about this call.
func (c *call) inject() *model.Fault {
	c.rule.Fire()
	return c.ruleFault()
}

func (c *call) ruleFault() *model.Fault {
	fault := c.rule.Fault
	switch {
	case fault.Type == "ManagedObjectNotFound" && c.entry.VM != "":
		fault.Subject = vmRef(c.entry.VM).String()
	case fault.Type != "InvalidArgument" && len(c.entry.Volumes) > 0:
		fault.Subject = c.entry.Volumes[0]
	}
	if c.rule.When == sim.After && c.operation.spoil != nil {
		c.operation.spoil(&fault)
	}
	return &fault
}

func (c *call) runNow() (value any, err error) {
	c.Locked(func() {
		c.reportOverlaps()
		value, err = c.operation.run()
		c.entry.Outcome = outcome(err)
	})
	if lost := c.interfere(sim.After); lost != nil {
		c.Locked(func() { c.entry.Outcome = outcome(lost) })
		return nil, lost
	}
	return value, err
}

// committed reports the breaches that an operation has made, if it succeeded, and passes its error on.
func (c *call) committed(breaches []model.Breach, err error) error {
	if err == nil {
		c.Journal.Report(c.entry, breaches...)
	}
	return err
}

func outcome(err error) string {
	switch err {
	case errDropped:
		return sim.Dropped
	case errUnavailable:
		return sim.Unavailable
	}
	return sim.Outcome(err)
}
