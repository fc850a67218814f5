package control

import (
	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var moveRoutes = []Route{
	route("moves", "list the relocations of volumes, and the most that ran at once", showMoves),
	route("move/pace", "set how long a relocation takes, and how long CNS lags behind it", paceMoves),
}

// Moves is every relocation that has got a task.
type Moves struct {
	Moves      []Move `json:"moves"`
	MostAtOnce int    `json:"mostAtOnce"`
	MostQueued int    `json:"mostQueued"`
}

// Move is one relocation.
type Move struct {
	Volume string `json:"volume"`
	From   string `json:"from"`
	To     string `json:"to"`
	VM     string `json:"vm"`
	State  string `json:"state"`
}

func showMoves(s *sim.State, _ nothing) (any, error) {
	moves := &s.World.Moves
	return Moves{each(moves.Log, showMove), moves.MostAtOnce, moves.MostQueued}, nil
}

func showMove(move *model.Move) Move {
	shown := Move{Volume: move.VolumeID, State: move.State()}
	if move.To != nil {
		shown.From, shown.To = move.From.Name, move.To.Name
	}
	if move.VM != nil {
		shown.VM = move.VM.Ref
	}
	return shown
}

func paceMoves(s *sim.State, request struct {
	RunMS uint32 `json:"runMs"`
	LagMS uint32 `json:"lagMs"`
}) (any, error) {
	s.World.Moves.Duration, s.World.Moves.Lag = milliseconds(request.RunMS), milliseconds(request.LagMS)
	return nothing{}, nil
}
