package model

import "fmt"

// Breach is an act that breaks one of the safety rules in docs/concepts/safety.md.
type Breach struct {
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

// Breached describes a breach of a rule.
func Breached(rule, format string, args ...any) Breach {
	return Breach{rule, fmt.Sprintf(format, args...)}
}

// RegisterBreaches lists the rules that making an FCD of the file would break.
func (f *File) RegisterBreaches() []Breach {
	if f.Disk.FCD != nil {
		return nil
	}
	var breaches []Breach
	if f.Parent != nil {
		breaches = append(breaches, Breached("S4", "registered %s, which is a delta of %s", f.Path(), f.Parent.Path()))
	}
	if delta := f.liveDelta(); delta != nil {
		breaches = append(breaches, Breached("S4", "registered %s, which is the parent of the delta %s", f.Path(), delta.Path()))
	}
	if holder := f.Disk.holder(); holder != "" {
		breaches = append(breaches, Breached("S4", "registered %s, which %s still has", f.Path(), holder))
	}
	return breaches
}

// AttachBreaches lists the rules that adding the file to the VM would break.
func (f *File) AttachBreaches(vm *VM, sharing string) []Breach {
	var breaches []Breach
	if rival := f.Disk.rival(vm, sharing); rival != nil {
		breaches = append(breaches, Breached("S3", "attached %s to VM %s while VM %s or its snapshot has that disk",
			f.Path(), vm.Name, rival.Name))
	}
	if delta := f.liveDelta(); delta != nil {
		breaches = append(breaches, Breached("S4", "attached %s, which is the parent of the delta %s", f.Path(), delta.Path()))
	}
	if f.stale() != nil {
		breaches = append(breaches, Breached("S4", "attached %s, which is a stale delta, so that VM %s cannot start", f.Path(), vm.Name))
	}
	if f.imageOf != nil {
		breaches = append(breaches, Breached("S4", "attached %s, which is a snapshot of %s", f.Path(), f.imageOf.Path()))
	}
	return breaches
}

// DestroyBreaches lists the claims' disks that would be destroyed with the VM, though nobody has given them up.
func (vm *VM) DestroyBreaches() []Breach {
	var breaches []Breach
	for _, disk := range vm.disks() {
		if disk.OriginalID != "" && !disk.outlivesVM() && !disk.Lost() && !disk.GivenUp && !vm.GivenUp {
			breaches = append(breaches, Breached("S12", "VM %s was destroyed with %s, the disk of volume %s, which nobody gave up",
				vm.Name, disk.Running().Path(), disk.OriginalID))
		}
	}
	return breaches
}

// liveDelta returns a child whose writes still count, which those of one that a revert abandoned do not.
func (f *File) liveDelta() *File {
	return find(f.Disk.Files, func(other *File) bool { return other.Parent == f && !other.Abandoned })
}
