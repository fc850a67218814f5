package main

import (
	"net"
	"net/url"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/vmware/govmomi/cns"
	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
	"volwarden.io/vcenter/sim"
)

// fields is a control request.
type fields = map[string]any

// vcenter is a running simulator, with govmomi's own clients logged in to it.
type vcenter struct {
	*testing.T
	endpoints
	vim *vim25.Client
	cns *cns.Client
}

func startVCenter(t *testing.T, profile string) *vcenter {
	chosen := options{dir: t.TempDir(), profile: profile, listen: "127.0.0.1:0", password: `p<a>ss"&\`}
	v := &vcenter{T: t, endpoints: must(start(t.Context(), chosen, func(error) {}))}
	transport := soap.NewClient(&url.URL{Scheme: "https", Host: v.address(), Path: "/sdk"}, false)
	v.ok(transport.SetRootCAs(v.CAFile))
	v.vim = must(vim25.NewClient(t.Context(), transport))
	v.ok(v.login(v.Password))
	return v
}

func (v *vcenter) address() string {
	return net.JoinHostPort(v.Host, strconv.Itoa(v.Port))
}

func (v *vcenter) login(password string) error {
	err := session.NewManager(v.vim).Login(v.Context(), url.UserPassword(v.User, password))
	v.cns = must(cns.NewClient(v.Context(), v.vim))
	return err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (v *vcenter) ok(err error) {
	v.Helper()
	if err != nil {
		v.Fatal(err)
	}
}

func (v *vcenter) equal(got, want any) {
	v.Helper()
	if !reflect.DeepEqual(got, want) {
		v.Fatalf("got %+v, want %+v", got, want)
	}
}

// ask calls a route of the control API.
func ask[Reply any](v *vcenter, route string, request fields) (reply Reply) {
	v.Helper()
	v.ok(post(v.Context(), v.Control+"/"+route, request, &reply))
	return reply
}

func (v *vcenter) do(route string, request fields) {
	v.Helper()
	ask[any](v, route, request)
}

func (v *vcenter) state() control.State {
	return ask[control.State](v, "state", nil)
}

func (v *vcenter) newVM(name string) *object.VirtualMachine {
	vm := ask[control.VM](v, "vm/create", fields{"name": name})
	return object.NewVirtualMachine(v.vim, types.ManagedObjectReference{Type: "VirtualMachine", Value: vm.Moref})
}

func (v *vcenter) newVolume(id string) control.Volume {
	return ask[control.Volume](v, "volume/create", fields{"name": "pv-" + id, "id": id, "clusterId": "ours", "token": "first"})
}

// newPlainDisk makes a volume that has left CNS, and returns its path.
func (v *vcenter) newPlainDisk(id string) string {
	v.newVolume(id)
	return ask[control.Disk](v, "volume/unregister", fields{"volume": id}).Path
}

func (v *vcenter) disk(id string) control.Disk {
	return ask[control.Disk](v, "disk/get", fields{"volume": id})
}

// rule adds a rule, and returns the request that names it.
func (v *vcenter) rule(request fields) fields {
	v.Helper()
	return fields{"id": ask[sim.Rule](v, "fault/add", request).ID}
}

func (v *vcenter) taskInfo(task *object.Task) (types.TaskInfo, error) {
	var read mo.Task
	err := task.Properties(v.Context(), task.Reference(), []string{"info"}, &read)
	return read.Info, err
}

// ending is how a call ended: the level at which it failed and the fault's type, or "ok".
type ending struct {
	how    string
	fault  types.BaseMethodFault
	result any
}

func faultAt(level string, fault any) ending {
	value := reflect.Indirect(reflect.ValueOf(fault))
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return ending{how: level + " " + value.Type().Name(), fault: pointer.Interface().(types.BaseMethodFault)}
}

func endingOf(err error) ending {
	switch {
	case err == nil:
		return ending{how: "ok"}
	case soap.IsSoapFault(err):
		return faultAt("soap", soap.ToSoapFault(err).VimFault())
	case soap.IsVimFault(err):
		return faultAt("missing", soap.ToVimFault(err))
	}
	return ending{how: "no envelope"}
}

// finish waits for a task, and looks for a fault at all three levels.
func (v *vcenter) finish(task *object.Task, err error) ending {
	for err == nil {
		var info types.TaskInfo
		if info, err = v.taskInfo(task); err != nil {
			break
		}
		batch, isBatch := info.Result.(cnstypes.CnsVolumeOperationBatchResult)
		switch {
		case info.State == types.TaskInfoStateRunning:
			time.Sleep(time.Millisecond)
		case info.Error != nil:
			return faultAt("task", info.Error.Fault)
		case !isBatch:
			return ending{how: "ok", result: info.Result}
		case batch.VolumeResults[0].GetCnsVolumeOperationResult().Fault != nil:
			return faultAt("volume", batch.VolumeResults[0].GetCnsVolumeOperationResult().Fault.Fault)
		default:
			return ending{how: "ok", result: batch.VolumeResults[0]}
		}
	}
	return endingOf(err)
}

func metadata(entities ...cnstypes.BaseCnsEntityMetadata) cnstypes.CnsVolumeMetadata {
	cluster := cnstypes.CnsContainerCluster{ClusterType: "KUBERNETES", ClusterId: "ours", VSphereUser: "user"}
	return cnstypes.CnsVolumeMetadata{
		ContainerCluster: cluster, ContainerClusterArray: []cnstypes.CnsContainerCluster{cluster}, EntityMetadata: entities,
	}
}

func entity(kind, name string, labels ...types.KeyValue) *cnstypes.CnsKubernetesEntityMetadata {
	return &cnstypes.CnsKubernetesEntityMetadata{
		CnsEntityMetadata: cnstypes.CnsEntityMetadata{EntityName: name, ClusterID: "ours", Labels: labels}, EntityType: kind,
	}
}

func (v *vcenter) update(id string, entities ...cnstypes.BaseCnsEntityMetadata) (*object.Task, error) {
	spec := cnstypes.CnsVolumeMetadataUpdateSpec{VolumeId: cnstypes.CnsVolumeId{Id: id}, Metadata: metadata(entities...)}
	return v.cns.UpdateVolumeMetadata(v.Context(), []cnstypes.CnsVolumeMetadataUpdateSpec{spec})
}

func (v *vcenter) folderURL(datastorePath string) string {
	var parsed object.DatastorePath
	parsed.FromString(datastorePath)
	query := url.Values{"dcPath": {v.Datacenter}, "dsName": {parsed.Datastore}}
	return (&url.URL{Scheme: "https", Host: v.address(), Path: "/folder/" + parsed.Path, RawQuery: query.Encode()}).String()
}

// register returns a file to CNS under the given id.
func (v *vcenter) register(id, datastorePath string) ending {
	return v.finish(v.cns.CreateVolume(v.Context(), []cnstypes.CnsVolumeCreateSpec{{
		Name: "pv", VolumeType: "BLOCK", VolumeId: &cnstypes.CnsVolumeId{Id: id}, Metadata: metadata(),
		BackingObjectDetails: &cnstypes.CnsBlockBackingDetails{BackingDiskUrlPath: v.folderURL(datastorePath)},
	}}))
}

func (v *vcenter) reconfigure(vm *object.VirtualMachine, version string, changes ...types.BaseVirtualDeviceConfigSpec) ending {
	return v.finish(vm.Reconfigure(v.Context(), types.VirtualMachineConfigSpec{ChangeVersion: version, DeviceChange: changes}))
}

// firstDataDisk is the key that adding gives to a VM's second disk.
const firstDataDisk = 2001

func adding(path string) *types.VirtualDeviceConfigSpec {
	backing := &types.VirtualDiskFlatVer2BackingInfo{DiskMode: "persistent"}
	backing.FileName = path
	disk := &types.VirtualDisk{VirtualDevice: types.VirtualDevice{Key: -1, ControllerKey: 1000, Backing: backing}}
	return &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: disk}
}

func removing(key int32) *types.VirtualDeviceConfigSpec {
	disk := &types.VirtualDisk{VirtualDevice: types.VirtualDevice{Key: key}}
	return &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationRemove, Device: disk}
}
