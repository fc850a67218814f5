package model

import (
	"cmp"
	"slices"
)

var (
	healthStates     = []string{"green", "yellow", "red", "unknown"}
	complianceStates = []string{"compliant", "nonCompliant", "outOfDate", "notApplicable", "unknown"}
)

// Health is green, yellow or red as all, some or no hosts reach the volume, and empty if its disk is gone.
func (v *Volume) Health() string {
	datastore := v.Disk.Running().Datastore
	switch {
	case v.Disk.Lost():
		return ""
	case datastore.Inaccessible() && v.Type == BlockVolume:
		return "red"
	case v.illHealth != "":
		return v.illHealth
	case v.Type == FileVolume:
		return "unknown"
	case slices.ContainsFunc(datastore.Mounts, func(m Mount) bool { return m.Lost }):
		return "yellow"
	}
	return "green"
}

// SetHealth gives the volume a fault of its own, as a vSAN object can have. Green ends it.
func (v *Volume) SetHealth(health string) error {
	if !slices.Contains(healthStates, health) {
		return Invalid("health", "health is one of %q, not %q", healthStates, health)
	}
	if v.illHealth = health; health == "green" {
		v.illHealth = ""
	}
	return nil
}

// Compliance says whether the disk is stored as its policy asks.
func (v *Volume) Compliance() string {
	if v.Disk.Running().Datastore.FailsPolicy[v.PolicyID] {
		return cmp.Or(v.compliance, "nonCompliant")
	}
	return cmp.Or(v.compliance, "compliant")
}

// SetCompliance changes what the storage policy service says of the volume.
func (v *Volume) SetCompliance(compliance string) error {
	if !slices.Contains(complianceStates, compliance) {
		return Invalid("compliance", "compliance is one of %q, not %q", complianceStates, compliance)
	}
	v.compliance = compliance
	return nil
}
