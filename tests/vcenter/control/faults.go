package control

import (
	"cmp"
	"context"
	"slices"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/service"
	"volwarden.io/vcenter/sim"
	"volwarden.io/vcenter/wire"
)

const defaultWaitMS = 60_000

var faultRoutes = []Route{
	route("fault/add", "fail, drop or hold SOAP calls", addRule),
	ruleRoute("fault/get", "show a rule", func(*sim.Rules, *sim.Rule) {}),
	unlockedRoute("fault/wait", "wait until a rule has fired", waitForRule),
	ruleRoute("fault/release", "remove a rule, and let what it holds go on", func(rules *sim.Rules, rule *sim.Rule) {
		rules.Remove(rule, false)
	}),
	ruleRoute("fault/drop", "remove a rule, and cut what it holds", func(rules *sim.Rules, rule *sim.Rule) {
		rules.Remove(rule, true)
	}),
	route("fault/fail", "remove a rule, and end the tasks that it holds in a fault", failTasks),
	route("fault/clear", "release every rule", clearRules),
}

type namesRule struct {
	ID int `json:"id" control:"required"`
}

// ruleRoute makes a route that acts on a rule and then shows it.
func ruleRoute(path, help string, act func(*sim.Rules, *sim.Rule)) Route {
	return route(path, help, func(s *sim.State, request namesRule) (any, error) {
		rule, err := s.Rules.Get(request.ID)
		if err != nil {
			return nil, err
		}
		act(&s.Rules, rule)
		return *rule, nil
	})
}

// addRule refuses a rule that could never fire, since a test would then pass for no reason.
func addRule(s *sim.State, spec sim.RuleSpec) (any, error) {
	if spec.Method != "" && spec.Method != sim.AnyWrite && !service.HasMethod(spec.Method) {
		return nil, model.Invalid("method", "%q is not the wire name of a SOAP method that the simulator serves", spec.Method)
	}
	if spec.VM != "" {
		vm, err := namesVM{spec.VM}.vm(s.World)
		if err != nil {
			return nil, err
		}
		spec.VM = vm.Ref
	}
	if err := completeFault(&spec.Fault); err != nil {
		return nil, err
	}
	rule, err := s.Rules.Add(spec)
	if err != nil {
		return nil, err
	}
	return *rule, nil
}

func completeFault(fault *model.Fault) error {
	fault.Type = cmp.Or(fault.Type, "SystemError")
	fault.Message = cmp.Or(fault.Message, "injected "+fault.Type)
	return wire.CheckFault(fault)
}

func failTasks(s *sim.State, request struct {
	namesRule
	Fault model.Fault `json:"fault"`
}) (any, error) {
	rule, err := s.Rules.Get(request.ID)
	if err != nil {
		return nil, err
	}
	if err := completeFault(&request.Fault); err != nil {
		return nil, err
	}
	if err := s.Rules.Fail(rule, request.Fault); err != nil {
		return nil, err
	}
	return *rule, nil
}

func clearRules(s *sim.State, _ nothing) (any, error) {
	for _, rule := range slices.Clone(s.Rules.Active) {
		s.Rules.Remove(rule, false)
	}
	return nothing{}, nil
}

func waitForRule(ctx context.Context, s *sim.State, request struct {
	namesRule
	Fired     int    `json:"fired"`
	TimeoutMS uint32 `json:"timeoutMs"`
}) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, milliseconds(cmp.Or(request.TimeoutMS, defaultWaitMS)))
	defer cancel()
	for {
		rule, err := currentRule(s, request.ID)
		if err != nil || rule.Fired >= cmp.Or(request.Fired, 1) {
			return rule, err
		}
		select {
		case <-rule.Changed():
		case <-ctx.Done():
			return nil, model.Refuse("Timedout", "", "rule %d (%s %s %s) has matched %d calls and fired %d times",
				rule.ID, rule.Do, rule.When, rule.Method, rule.Matched, rule.Fired)
		}
	}
}

func currentRule(s *sim.State, id int) (sim.Rule, error) {
	s.Lock()
	defer s.Unlock()
	rule, err := s.Rules.Get(id)
	if err != nil {
		return sim.Rule{}, err
	}
	return *rule, nil
}
