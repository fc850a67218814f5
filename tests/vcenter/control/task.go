package control

import (
	"cmp"
	"time"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/service"
	"volwarden.io/vcenter/sim"
)

const otherUser = `VSPHERE.LOCAL\other`

var taskRoutes = []Route{
	route("task/start", "show a running task of another client", startTask),
	route("task/end", "end another client's task", endTask),
}

func startTask(s *sim.State, request struct {
	Method string `json:"method"`
	User   string `json:"user"`
	VM     string `json:"vm"`
	RunMS  uint32 `json:"runMs"`
}) (any, error) {
	task := &sim.OtherTask{
		Ref: s.World.NewRef("task"), Method: cmp.Or(request.Method, "CnsUpdateVolumeMetadata"),
		User: cmp.Or(request.User, otherUser), Started: time.Now().UTC(),
	}
	if !service.StartsTask(task.Method) {
		return nil, model.Invalid("method", "%q is not the wire name of a SOAP method that starts a task", task.Method)
	}
	if request.VM != "" {
		vm, err := namesVM{request.VM}.vm(s.World)
		if err != nil {
			return nil, err
		}
		task.VM = vm.Ref
	}
	if request.RunMS > 0 {
		task.Ends = task.Started.Add(milliseconds(request.RunMS))
	}
	s.OtherTasks = append(s.OtherTasks, task)
	s.World.InventoryVersion++
	return map[string]string{"task": task.Ref}, nil
}

func endTask(s *sim.State, request struct {
	Task string `json:"task" control:"required"`
}) (any, error) {
	task, err := one("task", request.Task, s.OtherTasks, func(t *sim.OtherTask) bool { return t.Ref == request.Task })
	if now := time.Now().UTC(); err == nil && task.Ended(now) == nil {
		task.Ends = now
	}
	return nothing{}, err
}
