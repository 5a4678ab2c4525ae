"""Prompts for speculation: any number to warm a server or train a head on, and a few held out to time."""

import random
from collections.abc import Sequence
from typing import Any

SUBJECTS = [
    "volcanoes",
    "bread",
    "chess",
    "the Roman army",
    "honey bees",
    "sleep",
    "railways",
    "jazz",
    "inflation",
    "glaciers",
    "vaccines",
    "the printing press",
    "coral reefs",
    "running",
    "black holes",
    "coffee",
    "libraries",
    "wolves",
    "bridges",
    "democracy",
    "photography",
    "deserts",
    "the Silk Road",
    "electric cars",
    "memory",
    "rivers",
    "theatre",
    "earthquakes",
    "passwords",
    "rice",
    "friendship",
    "the moon",
    "insurance",
    "forests",
    "maps",
    "swimming",
    "the internet",
    "cheese",
    "Vikings",
    "recycling",
    "pianos",
    "whales",
    "taxes",
    "snow",
    "cities",
    "airplanes",
    "tea",
    "football",
    "dreams",
    "robots",
    "museums",
    "the heart",
    "castles",
    "advertising",
    "solar power",
    "languages",
    "mushrooms",
    "cinema",
    "job interviews",
    "ancient Egypt",
]
FORMS = [
    "Write an essay about {}.",
    "Explain {} to a child of ten.",
    "Write a short story that involves {}.",
    "What should everyone know about {}?",
    "Write a letter to a friend about {}.",
    "Give a short history of {}.",
    "What do people often get wrong about {}, and why?",
    "Write a blog post on {}.",
    "Compare {} with {}.",
    "Write a dialogue between two students who discuss {}.",
    "Give me advice on learning about {}.",
    "Write a news report about {} and {}.",
    "Describe a day on which someone discovers {}.",
    "What are the good and bad sides of {}?",
]
JOBS = [
    "reverses a linked list",
    "counts the words in a file",
    "merges two sorted lists",
    "checks for a palindrome",
    "finds the primes below n",
    "parses a date",
    "flattens a nested list",
    "does a binary search",
    "multiplies two matrices",
    "removes duplicates from a list",
    "computes a moving average",
    "validates an email address",
    "walks a directory tree",
    "converts Celsius to Fahrenheit",
    "finds the shortest path in a graph",
    "keeps a stack",
    "reads a JSON file",
    "sorts people by age",
    "computes Fibonacci numbers",
    "encodes text with a Caesar cipher",
    "downloads a page and retries",
    "finds the greatest common divisor",
    "shuffles a deck of cards",
    "keeps a bank account",
    "groups anagrams",
    "formats a table",
    "rotates an image",
    "plays a guessing game",
    "finds the median",
    "splits a list into chunks",
    "keeps a to-do list",
    "inserts into a binary tree",
    "makes a random password",
    "does a quicksort",
    "logs errors to a file",
    "computes compound interest",
]
CODE_FORMS = [
    "Write a Python function that {}.",
    "Write a Python class that {}, with docstrings.",
    "Write a Python program that {}, and tests for it.",
    "Show me Python code that {}. Explain how it works.",
    "Write a JavaScript function that {}.",
    "Write a C++ program that {}.",
    "Write a Java method that {}.",
    "I need a script that {}, and another that {}.",
]
VERBS = ["keeps track of", "parses", "simulates", "sorts", "checks", "converts", "searches", "computes"]


def practice(count: int, seed: int = 0, words: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Kinds and prompts: two of prose for each one of code. Any words make further subjects and jobs."""
    chance = random.Random(seed)
    subjects = SUBJECTS + list(words)
    jobs = JOBS * (1 + len(words) // len(JOBS)) + [f"{chance.choice(VERBS)} {word}" for word in words]
    return [
        ("code", chance.choice(CODE_FORMS).format(*chance.sample(jobs, 2)))
        if index % 3 == 2
        else ("prose", chance.choice(FORMS).format(*chance.sample(subjects, 2)))
        for index in range(count)
    ]


CODE = '''def read_orders(path):
    """Returns the orders in a file, oldest first."""
    orders = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            fields = line.strip().split(",")
            if len(fields) != 4:
                raise ValueError(f"line {number} has {len(fields)} fields")
            day, customer, item, price = fields
            orders.append({"day": day, "customer": customer, "item": item, "price": float(price)})
    return sorted(orders, key=lambda order: order["day"])


def total_by_customer(orders):
    """Returns what each customer has spent."""
    totals = {}
    for order in orders:
        totals[order["customer"]] = totals.get(order["customer"], 0) + order["price"]
    return totals
'''
PASSAGE = (
    "The ferry left the harbour at six, when the fog still lay on the water. Anna stood at the rail and "
    "watched the lights of the town grow faint. She had packed a single bag, a notebook and a loaf of bread, "
    "and she had told nobody where she was going. The island was three hours away. Her grandfather had kept "
    "the lighthouse there for thirty years, and his letters described every rock and every gull. Now the "
    "lighthouse was automatic, the cottage was empty, and the key lay in her pocket. When the sun came "
    "through, Anna opened the notebook and wrote the date at the top of the first page."
)


def ask(prompt: str, temperature: float = 0, **fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}], "temperature": temperature, **fields}


def object_of(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def ask_for(prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return ask(prompt, response_format=wanted)


def ask_list(things: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "array", "items": object_of(**properties), "minItems": 6}
    return ask_for(f"List six {things} as JSON, each with {', '.join(properties)}.", schema)


TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
# SmolLM2's template has no tools, so a call is a reply under the tool's schema.
CALL = object_of(
    name={"const": "get_weather_forecast"},
    arguments=object_of(city=TEXT, number_of_days=NUMBER, unit={"enum": ["celsius", "fahrenheit"]}),
)

# Bodies of chat requests. No subject or job here is among those above.
HELD_OUT = {
    "prose": [
        ask("Write a long story about a gardener who finds a door in a hedge.", 0.8),
        ask("Why do some birds migrate while others stay all winter?", 0.8),
        ask("My landlord will not mend the boiler. How should I go about it?", 0.8),
        ask("Review an imaginary restaurant that serves only soup.", 0.8),
    ],
    "code": [
        ask("Implement a least-recently-used cache in Python."),
        ask("Turn Roman numerals into integers and back, in Python."),
        ask("Code Conway's game of life in Python."),
        ask("In JavaScript, implement an event emitter with on, off and emit."),
    ],
    "schema": [
        ask_list("novels", title=TEXT, author_name=TEXT, year_published=NUMBER, still_in_print=FLAG),
        ask_list("countries", country_name=TEXT, capital_city=TEXT, is_landlocked=FLAG),
    ],
    "calls": [
        ask_for(f"Call the weather tool for {request}.", CALL)
        for request in ("Oslo, 3 days", "Lima tomorrow", "Cairo, a week, in Fahrenheit", "Hanoi, 2 days")
    ],
    "edits": [
        ask(f"Rename read_orders to load_orders. Give the whole code.\n\n```python\n{CODE}```"),
        ask(f"Repeat this text word for word, but change the name Anna to Maria.\n\n{PASSAGE}"),
    ],
}
