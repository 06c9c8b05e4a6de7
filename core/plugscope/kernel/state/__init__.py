"""What a Location runs at one moment, and how that changes under running work.

version      one running version of one plugin, and the one way into its code
generation   the versions, records and hooks that serve together
builder      makes the next generation, at the cost of what differs
replay       brings one domain up to date
editing      runs one transform
history      what each transform of a domain found and left
registry     publishes generations, and gives work its leases on them
hooks        the one loop that runs hooks
events       delivers events
work         counts what is running, and ends it when the Location closes
"""
