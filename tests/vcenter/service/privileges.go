package service

import "volwarden.io/vcenter/model"

const (
	search          = "Cns.Searchable"
	manageFiles     = "Datastore.FileManagement"
	addExistingDisk = "VirtualMachine.Config.AddExistingDisk"
	removeDisk      = "VirtualMachine.Config.RemoveDisk"
	removeSnapshots = "VirtualMachine.State.RemoveSnapshot"
	viewPolicies    = "StorageProfile.View"
)

// privileges are what each method needs beyond the Read-only role, whatever its arguments.
var privileges = map[string][]string{
	"PowerOffVM_Task":         {"VirtualMachine.Interact.PowerOff"},
	"Destroy_Task":            {"VirtualMachine.Inventory.Delete"},
	"ConsolidateVMDisks_Task": {removeSnapshots},
	"RemoveAllSnapshots_Task": {removeSnapshots},
	"RemoveSnapshot_Task":     {removeSnapshots},

	"CreateVM_Task":         {"VirtualMachine.Inventory.Create", "Resource.AssignVMToPool", "Datastore.AllocateSpace"},
	"PowerOnVM_Task":        {"VirtualMachine.Interact.PowerOn"},
	"CreateSnapshot_Task":   {"VirtualMachine.State.CreateSnapshot"},
	"RevertToSnapshot_Task": {"VirtualMachine.State.RevertToSnapshot"},
	"RelocateVM_Task":       {"Resource.ColdMigrate", "Datastore.AllocateSpace"},

	"CreateVirtualDisk_Task":          {manageFiles},
	"DeleteVirtualDisk_Task":          {manageFiles},
	"DeleteVStorageObject_Task":       {manageFiles},
	"ClearVStorageObjectControlFlags": {manageFiles},

	"RetrieveVStorageObject":          {manageFiles},
	"RetrieveSnapshotInfo":            {manageFiles},
	"DeleteSnapshot_Task":             {manageFiles},
	"RegisterDisk":                    {manageFiles},
	"UpdateVStorageObjectPolicy_Task": {manageFiles},
	"QueryVirtualDiskUuid":            {manageFiles},
	"QueryVirtualDiskInfo_Task":       {manageFiles},
	"SearchDatastore_Task":            {"Datastore.Browse"},

	"ListVStorageObject":                 {manageFiles},
	"RetrieveVStorageObjectAssociations": {manageFiles},
	"SetVStorageObjectControlFlags":      {manageFiles},

	"PbmCheckCompatibility": {viewPolicies},
	"AddCustomFieldDef":     {"Global.ManageCustomFields"},
	"SetField":              {"Global.SetCustomField"},

	"CnsQueryVolume":             {search},
	"CnsQueryAllVolume":          {search},
	"CnsQueryAsync":              {search},
	"CnsQuerySnapshots":          {search},
	"CnsQueryPendingUnregisters": {search},
	"CnsAttachVolume":            {manageFiles, addExistingDisk, "VirtualMachine.Config.AddRemoveDevice"},
	"CnsDetachVolume":            {manageFiles, removeDisk},
	"CnsRelocateVolume":          {manageFiles, "Datastore.AllocateSpace"},
	"CnsCreateSnapshots":         {manageFiles},
	"CnsDeleteSnapshots":         {manageFiles},
	"CnsUnregisterVolume":        {manageFiles},
	"CnsUnregisterVolumeEx":      {manageFiles},
	"CnsAcknowledgeUnregister":   {manageFiles},
}

func privilegeToWrite(volumeType string) string {
	if volumeType == model.FileVolume {
		return "Host.Config.Storage"
	}
	return manageFiles
}

func (c *call) privilegesToWrite(id string) []string {
	if volume := c.World.Listed(id); volume != nil {
		return []string{privilegeToWrite(volume.Type)}
	}
	return nil
}

func privilegesToRegister(record model.Record) []string {
	needed := []string{privilegeToWrite(record.Type)}
	if record.PolicyID != "" {
		needed = append(needed, viewPolicies)
	}
	return needed
}

func privilegesToMigrate(vm *model.VM) []string {
	if vm.On {
		return []string{"Resource.ColdMigrate", "Resource.HotMigrate"}
	}
	return []string{"Resource.ColdMigrate"}
}

func (c *call) privilegesToChange(change model.Change) []string {
	var needed []string
	for _, addition := range change.Add {
		needed = append(needed, addExistingDisk)
		if file, err := c.World.File(addition.Path); err == nil && file.Disk.KeyID != "" {
			needed = append(needed, "Cryptographer.AddDisk")
		}
	}
	if len(change.Remove) > 0 {
		needed = append(needed, removeDisk)
	}
	if len(change.ExtraConfig) > 0 {
		needed = append(needed, "VirtualMachine.Config.AdvancedConfig")
	}
	return needed
}
