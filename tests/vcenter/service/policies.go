package service

import (
	pbm "github.com/vmware/govmomi/pbm/types"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

// This file is the little of the policy service that turns a policy's name into its id, and checks a datastore.

const (
	policyPath      = "/pbm"
	policyNamespace = "urn:pbm"

	policyService = "PbmServiceInstance"
	policyManager = "PbmProfileProfileManager"
	policySolver  = "PbmPlacementSolver"
)

var (
	policyServiceRef = reference{Type: policyService, Value: "ServiceInstance"}
	policyManagerRef = reference{Type: policyManager, Value: "ProfileManager"}
	policySolverRef  = reference{Type: policySolver, Value: "placementSolver"}

	defaultPolicy = pbm.PbmProfile{
		ProfileId: pbm.PbmProfileId{UniqueId: model.DefaultPolicyID}, Name: "vSAN Default Storage Policy",
	}
)

func retrievePolicyService(*call, *pbm.PbmRetrieveServiceContent) (any, error) {
	return pbm.PbmServiceInstanceContent{ProfileManager: policyManagerRef, PlacementSolver: policySolverRef}, nil
}

func queryPolicies(*call, *pbm.PbmQueryProfile) (any, error) {
	return []pbm.PbmProfileId{defaultPolicy.ProfileId}, nil
}

func retrievePolicies(_ *call, request *pbm.PbmRetrieveContent) (any, error) {
	var policies wire.Subtypes
	for _, id := range request.ProfileIds {
		if id != defaultPolicy.ProfileId {
			return nil, model.Invalid("profileIds", "there is no policy %s", id.UniqueId)
		}
		policies = append(policies, &pbm.PbmCapabilityProfile{PbmProfile: defaultPolicy})
	}
	return policies, nil
}

func checkCompatibility(c *call, request *pbm.PbmCheckCompatibility) (any, error) {
	if c.PolicyOutage {
		return nil, errUnavailable
	}
	var results []pbm.PbmPlacementCompatibilityResult
	for _, hub := range request.HubsToSearch {
		datastore, err := c.World.DatastoreAt(hub.HubId)
		if err != nil || hub.HubType != "Datastore" {
			return nil, model.Invalid("hubsToSearch", "there is no %s %s", hub.HubType, hub.HubId)
		}
		result := pbm.PbmPlacementCompatibilityResult{Hub: hub}
		if datastore.FailsPolicy[request.Profile.UniqueId] {
			result.Error = []types.LocalizedMethodFault{{
				Fault: &pbm.PbmCompatibilityCheckFault{Hub: hub}, LocalizedMessage: "Datastore does not match current VM policy.",
			}}
		}
		results = append(results, result)
	}
	return results, nil
}
