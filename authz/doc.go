// Package authz is Deeplinq's vocabulary and its decision, with no I/O.
//
// A [Grant] gives an agent some permissions under some [Constraints]. An [Authority] is what one
// token may do: the chain of grants from a user to the calling agent, bounded by what the user
// has to give ([Offers]) and by policies. [Authority.Decide] says whether a call may proceed, and
// if not, which hop and which rule refused it.
package authz
