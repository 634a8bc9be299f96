package limit

// Correct replaces the cost of a charge that is Spent, and updates what it says
// is left. What was too much goes back to where it was counted. What is lacking
// is spent now, even past the limit, as the charge that Correct returns.
func Correct(now int64, c *Charge, actual int64) (excess Charge) {
	difference := *c
	switch {
	case !c.Spent || actual == c.Cost:
		return excess
	case actual < c.Cost:
		difference.Cost = c.Cost - actual
		if Refund(now, &difference); c.Verdict == Within {
			c.Remaining += difference.Cost
		}
	default:
		difference.Cost = actual - c.Cost
		if excess = Spend(now, &difference); excess.Spent {
			c.Remaining, c.Excess = excess.Remaining, excess.Excess
		}
	}
	c.Cost = actual
	return excess
}
