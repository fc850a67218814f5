package service

import (
	"reflect"
	"strings"

	"volwarden.io/vcenter/model"
)

// style is how a method delivers its result.
type style int

const (
	immediate style = iota
	asTask
	// asCNSTask puts the results, and a fault too, in the batch result of a successful task.
	asCNSTask
)

// method is a SOAP method.
type method struct {
	// on is the type of the object that has the method.
	on    string
	style style
	write bool
	// onHost methods change a VM's devices, for which vCenter must reach its host.
	onHost bool
	// open methods need no session.
	open bool
	// since is the first API version that has the method.
	since string
	handler
}

// handler reads a method's arguments.
type handler struct {
	arguments reflect.Type
	plan      func(*call, any) (operation, error)
}

// operation is a call that has been accepted. It runs later, when delays and gates allow, so run must look up
// afresh whatever it needs.
type operation struct {
	volumes []string
	vms     []string
	// breaches are those that asking for the operation is, whatever becomes of it.
	breaches []model.Breach
	// privileges are those that these arguments need, beyond the method's own.
	privileges []string
	run        func() (any, error)
	// cuts says that run cuts a CNS snapshot, and so waits its turn.
	cuts bool
	// move is the relocation that run lands, which first waits its turn.
	move *model.Move
	// spoil adjusts the world and an injected fault to each other, after a run that the fault is to follow.
	spoil func(*model.Fault)
}

// planned makes a handler of a function that checks arguments, and says what the call concerns.
func planned[Arguments any](plan func(*call, *Arguments) (operation, error)) handler {
	return handler{reflect.TypeFor[Arguments](), func(c *call, arguments any) (operation, error) {
		return plan(c, arguments.(*Arguments))
	}}
}

// direct makes a handler of a function for a call that concerns no volume and no VM.
func direct[Arguments any](run func(*call, *Arguments) (any, error)) handler {
	return planned(func(c *call, arguments *Arguments) (operation, error) {
		return operation{run: func() (any, error) { return run(c, arguments) }}, nil
	})
}

const (
	cnsManager  = "CnsVolumeManager"
	fcdManager  = "VcenterVStorageObjectManager"
	diskManager = "VirtualDiskManager"
	collector   = "PropertyCollector"
	anyView     = "View"
	vmType      = "VirtualMachine"
	vmSnapshot  = "VirtualMachineSnapshot"
)

var methods = map[string]method{
	"RetrieveServiceContent": {on: "ServiceInstance", open: true, handler: direct(retrieveServiceContent)},
	"CurrentTime":            {on: "ServiceInstance", handler: direct(currentTime)},
	"Login":                  {on: "SessionManager", open: true, handler: direct(login)},
	"Logout":                 {on: "SessionManager", handler: direct(logout)},

	"RetrievePropertiesEx":         {on: collector, open: true, handler: planned(retrieveProperties)},
	"ContinueRetrievePropertiesEx": {on: collector, handler: direct(continueRetrieveProperties)},
	"CreateContainerView":          {on: "ViewManager", handler: direct(createContainerView)},
	"DestroyView":                  {on: anyView, handler: direct(destroyView)},
	"FindByUuid":                   {on: "SearchIndex", handler: planned(findByUUID)},
	"FindAllByUuid":                {on: "SearchIndex", handler: planned(findAllByUUID)},

	"CreateListView":           {on: "ViewManager", handler: direct(createListView)},
	"ModifyListView":           {on: "ListView", handler: direct(modifyListView)},
	"CreatePropertyCollector":  {on: collector, handler: direct(createCollector)},
	"DestroyPropertyCollector": {on: collector, handler: direct(destroyCollector)},
	"CreateFilter":             {on: collector, handler: direct(createFilter)},
	"DestroyPropertyFilter":    {on: "PropertyFilter", handler: direct(destroyFilter)},
	"WaitForUpdatesEx":         {on: collector, handler: direct(waitForUpdates)},
	"CancelWaitForUpdates":     {on: collector, handler: direct(cancelWait)},

	"HasUserPrivilegeOnEntities": {on: "AuthorizationManager", handler: direct(hasPrivileges)},
	"PbmRetrieveServiceContent":  {on: policyService, open: true, handler: direct(retrievePolicyService)},
	"PbmQueryProfile":            {on: policyManager, handler: direct(queryPolicies)},
	"PbmRetrieveContent":         {on: policyManager, handler: direct(retrievePolicies)},
	"PbmCheckCompatibility":      {on: policySolver, handler: direct(checkCompatibility)},

	"RefreshDatastore":  {on: "Datastore", handler: direct(refreshDatastore)},
	"AddCustomFieldDef": {on: fieldManager.Type, write: true, handler: direct(addField)},
	"SetField":          {on: fieldManager.Type, write: true, handler: direct(setField)},

	"ReconfigVM_Task":         {on: vmType, style: asTask, write: true, onHost: true, handler: planned(reconfigure)},
	"PowerOffVM_Task":         {on: vmType, style: asTask, write: true, handler: planned(powerOff)},
	"Destroy_Task":            {on: vmType, style: asTask, write: true, handler: planned(destroyVM)},
	"ConsolidateVMDisks_Task": {on: vmType, style: asTask, write: true, handler: planned(consolidate)},
	"RemoveAllSnapshots_Task": {on: vmType, style: asTask, write: true, handler: planned(removeAllSnapshots)},
	"RemoveSnapshot_Task":     {on: vmSnapshot, style: asTask, write: true, handler: planned(removeSnapshot)},

	"CreateVM_Task":         {on: "Folder", style: asTask, write: true, handler: planned(createVM)},
	"PowerOnVM_Task":        {on: vmType, style: asTask, write: true, handler: planned(powerOn)},
	"CreateSnapshot_Task":   {on: vmType, style: asTask, write: true, handler: planned(snapshotVM)},
	"RevertToSnapshot_Task": {on: vmSnapshot, style: asTask, write: true, handler: planned(revertVM)},
	"RelocateVM_Task":       {on: vmType, style: asTask, write: true, handler: planned(relocateVM)},

	"CreateVirtualDisk_Task":          {on: diskManager, style: asTask, write: true, handler: planned(createDisk)},
	"DeleteVirtualDisk_Task":          {on: diskManager, style: asTask, write: true, handler: planned(deleteDisk)},
	"DeleteVStorageObject_Task":       {on: fcdManager, style: asTask, write: true, handler: planned(deleteFCD)},
	"ClearVStorageObjectControlFlags": {on: fcdManager, write: true, handler: planned(clearControlFlags)},

	"RetrieveVStorageObject":          {on: fcdManager, handler: planned(retrieveFCD)},
	"RetrieveSnapshotInfo":            {on: fcdManager, handler: planned(retrieveFCDSnapshots)},
	"DeleteSnapshot_Task":             {on: fcdManager, style: asTask, write: true, handler: planned(deleteFCDSnapshot)},
	"RegisterDisk":                    {on: fcdManager, write: true, handler: planned(registerDisk)},
	"UpdateVStorageObjectPolicy_Task": {on: fcdManager, style: asTask, write: true, handler: planned(updateFCDPolicy)},

	"ListVStorageObject":                 {on: fcdManager, handler: direct(listFCDs)},
	"RetrieveVStorageObjectAssociations": {on: fcdManager, handler: planned(retrieveAssociations)},
	"SetVStorageObjectControlFlags":      {on: fcdManager, write: true, handler: planned(setControlFlags)},

	"QueryVirtualDiskUuid":      {on: diskManager, handler: planned(queryDiskUUID)},
	"QueryVirtualDiskInfo_Task": {on: diskManager, style: asTask, handler: planned(queryDiskInfo)},
	"SearchDatastore_Task":      {on: "HostDatastoreBrowser", style: asTask, handler: direct(searchDatastore)},

	"CnsQueryVolume":          {on: cnsManager, handler: planned(queryVolume)},
	"CnsQueryAllVolume":       {on: cnsManager, handler: planned(queryAllVolume)},
	"CnsQueryAsync":           {on: cnsManager, style: asCNSTask, handler: planned(queryAsync)},
	"CnsCreateVolume":         {on: cnsManager, style: asCNSTask, write: true, handler: planned(createVolume)},
	"CnsUpdateVolumeMetadata": {on: cnsManager, style: asCNSTask, write: true, handler: planned(updateMetadata)},
	"CnsDeleteVolume":         {on: cnsManager, style: asCNSTask, write: true, handler: planned(deleteVolume)},
	"CnsAttachVolume":         {on: cnsManager, style: asCNSTask, write: true, onHost: true, handler: planned(attachVolume)},
	"CnsDetachVolume":         {on: cnsManager, style: asCNSTask, write: true, onHost: true, handler: planned(detachVolume)},
	"CnsRelocateVolume":       {on: cnsManager, style: asCNSTask, write: true, handler: planned(relocateVolume)},
	"CnsCreateSnapshots":      {on: cnsManager, style: asCNSTask, write: true, handler: planned(createSnapshots)},
	"CnsDeleteSnapshots":      {on: cnsManager, style: asCNSTask, write: true, handler: planned(deleteSnapshots)},
	"CnsQuerySnapshots":       {on: cnsManager, style: asTask, handler: planned(querySnapshots)},

	"CnsUnregisterVolume":        {on: cnsManager, style: asCNSTask, write: true, since: "9.1", handler: planned(unregister)},
	"CnsUnregisterVolumeEx":      {on: cnsManager, style: asCNSTask, write: true, since: "9.2", handler: planned(beginUnregister)},
	"CnsAcknowledgeUnregister":   {on: cnsManager, write: true, since: "9.2", handler: planned(acknowledgeUnregister)},
	"CnsQueryPendingUnregisters": {on: cnsManager, since: "9.2", handler: direct(queryPendingUnregisters)},
}

// HasMethod says whether any profile serves a SOAP method of this name.
func HasMethod(name string) bool {
	_, served := methods[name]
	return served
}

// StartsTask says whether a SOAP method of this name is served as a task.
func StartsTask(name string) bool {
	return methods[name].style != immediate
}

// belongsTo says whether objects of this type have the method.
func (m method) belongsTo(kind string) bool {
	return kind == m.on || m.on == anyView && strings.HasSuffix(kind, anyView)
}

// endpoint returns the path and the XML namespace of the method.
func (m method) endpoint(name string) (path, namespace string) {
	switch {
	case m.on == cnsManager:
		return cnsPath, cnsNamespace
	case m.on == policyService || m.on == policyManager || m.on == policySolver:
		return policyPath, policyNamespace
	case name == "QueryVirtualDiskInfo_Task":
		return vimPath, "urn:internalvim25"
	}
	return vimPath, vimNamespace
}
