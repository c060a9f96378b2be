// Makes each sample statement's button copy it.

for (const statement of document.querySelectorAll(".statement")) {
  const button = statement.querySelector("button");
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(statement.querySelector("code").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
